//! [`Receipt`]: what is left to do about a read, once it is known whether the host has got its result.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Settlement {
    /// The result has reached the code that asked for it.
    Read,
    /// That code was cancelled first.
    PutBack,
}

pub struct Receipt(Box<dyn FnOnce(Settlement)>);

impl Receipt {
    pub fn new(settle: impl FnOnce(Settlement) + 'static) -> Self {
        Self(Box::new(settle))
    }

    /// For a read that has no effect until `commit` is called.
    pub fn on_ack(commit: impl FnOnce() + 'static) -> Self {
        Self::new(|settlement| {
            if settlement == Settlement::Read {
                commit();
            }
        })
    }

    pub fn settle(self, settlement: Settlement) {
        (self.0)(settlement);
    }
}
