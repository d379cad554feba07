//! Gathers the answers to each JSON-RPC batch, which go back as one array.

use rmcp::model::RequestId;

#[derive(Debug)]
pub struct Batches<T>(Vec<Vec<Member<T>>>);

#[derive(Debug)]
pub struct Member<T> {
    /// `None` for one that is refused at once.
    pub request: Option<RequestId>,
    pub answer: Option<T>,
}

impl<T> Default for Batches<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Batches<T> {
    pub fn open(&mut self, members: Vec<Member<T>>) {
        self.0.push(members);
    }

    /// Keeps an answer for its batch, or gives it back if it has none.
    pub fn answer(&mut self, request: &RequestId, answer: T) -> Option<T> {
        let mut members = self.0.iter_mut().flatten();
        match members.find(|it| it.request.as_ref() == Some(request) && it.answer.is_none()) {
            Some(member) => member.answer.replace(answer),
            None => Some(answer),
        }
    }

    /// A cancelled request gets no answer, even if that is ready.
    pub fn cancel(&mut self, request: &RequestId) {
        self.0
            .iter_mut()
            .for_each(|members| members.retain(|it| it.request.as_ref() != Some(request)));
    }

    /// Takes the batches that are complete. One with nothing to answer gets no array.
    pub fn complete(&mut self) -> Vec<Vec<T>> {
        let complete =
            self.0.extract_if(.., |members| members.iter().all(|it| it.answer.is_some()));
        let answers =
            complete.map(|members| Vec::from_iter(members.into_iter().filter_map(|it| it.answer)));
        answers.filter(|answers| !answers.is_empty()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_batch_goes_out_once_as_soon_as_all_of_it_is_answered_or_cancelled() {
        for seed in 0..500 {
            let (mut rng, mut batches) = (fastrand::Rng::with_seed(seed), Batches::default());
            // Requests 0 to 8 make three batches, and 9 stands alone.
            for batch in 0..3 {
                let member = |id| Member { request: Some(RequestId::Number(id)), answer: None };
                batches.open((batch * 3..batch * 3 + 3).map(member).collect());
            }
            let (mut open, mut answered) = (Vec::from_iter(0..10), Vec::new());
            rng.shuffle(&mut open);
            while let Some(id) = open.pop() {
                if rng.bool() {
                    assert_eq!(batches.answer(&RequestId::Number(id), id), (id == 9).then_some(id));
                    answered.push(id);
                } else {
                    rng.bool().then(|| batches.answer(&RequestId::Number(id), id));
                    batches.cancel(&RequestId::Number(id));
                }
                let mut expected =
                    Vec::from_iter((0..9).filter(|it| it / 3 == id / 3 && answered.contains(it)));
                expected.retain(|_| open.iter().all(|other| other / 3 != id / 3));
                assert_eq!(
                    batches.complete(),
                    Vec::from_iter((!expected.is_empty()).then_some(expected))
                );
            }
            assert!(batches.0.is_empty());
        }
    }
}
