//! Gathers the answers to each JSON-RPC batch, which must go back as one array. It has no I/O.

use rmcp::model::RequestId;

/// The batches that have not been answered yet, with answers of type `T`.
#[derive(Debug)]
pub struct Batches<T> {
    /// The members of each batch, in the order in which the client wrote them.
    open: Vec<Vec<Member<T>>>,
}

/// A request in a batch.
#[derive(Debug)]
pub struct Member<T> {
    /// `None` for a request that was refused at once, and so cannot be cancelled.
    request: Option<RequestId>,
    answer: Option<T>,
}

impl<T> Member<T> {
    pub fn unanswered(request: RequestId) -> Self {
        Self { request: Some(request), answer: None }
    }

    pub fn refused(refusal: T) -> Self {
        Self { request: None, answer: Some(refusal) }
    }

    fn has_id(&self, request: &RequestId) -> bool {
        self.request.as_ref() == Some(request)
    }
}

impl<T> Batches<T> {
    pub fn new() -> Self {
        Self { open: Vec::new() }
    }

    pub fn add(&mut self, members: Vec<Member<T>>) {
        self.open.push(members);
    }

    /// Keeps the answer to `request` for its batch. If the request is in no batch, this gives the
    /// answer back, to be sent on its own.
    pub fn keep_or_return(&mut self, request: &RequestId, answer: T) -> Option<T> {
        for member in self.open.iter_mut().flatten() {
            if member.has_id(request) && member.answer.is_none() {
                member.answer = Some(answer);
                return None;
            }
        }
        Some(answer)
    }

    /// Removes `request` from its batch. A cancelled request gets no answer, even one that is
    /// ready.
    pub fn cancel(&mut self, request: &RequestId) {
        for members in &mut self.open {
            members.retain(|member| !member.has_id(request));
        }
    }

    /// Removes the batches that are complete, and returns the answers of each. A batch with nothing
    /// to answer is left out, as JSON-RPC forbids an empty array.
    pub fn take_complete(&mut self) -> Vec<Vec<T>> {
        let is_complete =
            |members: &mut Vec<Member<T>>| members.iter().all(|member| member.answer.is_some());

        let mut batches = Vec::new();
        for members in self.open.extract_if(.., is_complete) {
            if !members.is_empty() {
                batches.push(members.into_iter().filter_map(|member| member.answer).collect());
            }
        }
        batches
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_batch_goes_out_once_as_soon_as_all_of_it_is_answered_or_cancelled() {
        // Requests 0 to 8 make three batches, and 9 stands alone.
        const ALONE: i64 = 9;
        let batch_of = |id: i64| id / 3;

        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut batches = Batches::new();
            for first in [0, 3, 6] {
                let ids = (first..first + 3).map(RequestId::Number);
                batches.add(ids.map(Member::unanswered).collect());
            }
            let mut open: Vec<i64> = (0..=ALONE).collect();
            let mut answered = Vec::new();
            rng.shuffle(&mut open);

            while let Some(id) = open.pop() {
                let request = RequestId::Number(id);
                if rng.bool() {
                    let returned = batches.keep_or_return(&request, id);
                    assert_eq!(returned, if id == ALONE { Some(id) } else { None });
                    answered.push(id);
                } else {
                    if rng.bool() {
                        batches.keep_or_return(&request, id);
                    }
                    batches.cancel(&request);
                }

                let is_in_batch = |other: &i64| batch_of(*other) == batch_of(id);
                let answers: Vec<i64> = (0..ALONE)
                    .filter(|other| is_in_batch(other) && answered.contains(other))
                    .collect();
                if open.iter().any(is_in_batch) || answers.is_empty() {
                    assert!(batches.take_complete().is_empty());
                } else {
                    assert_eq!(batches.take_complete(), [answers]);
                }
            }
            assert!(batches.open.is_empty());
        }
    }
}
