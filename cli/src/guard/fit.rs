//! Cuts the text of tools' results to a budget.

use std::sync::Arc;

use unwedge_protocol::guard::rewrite_tool_texts;

use crate::shared::budget::{Budget, weight};
use crate::shared::spills::Spills;

#[derive(Clone, Debug)]
pub struct Fitter {
    pub budget: Budget,
    pub spills: Arc<Spills>,
}

impl Fitter {
    pub async fn fit_line(self, line: Vec<u8>) -> Vec<u8> {
        let fitted = rewrite_tool_texts(&line, |texts| self.fit_texts(texts)).await;
        fitted.map_or(line, String::into_bytes)
    }

    /// Joins the texts into the first, and cuts that. A short last one stays, as it may be our notice.
    async fn fit_texts(&self, mut texts: Vec<String>) -> Option<Vec<Option<String>>> {
        let (room, count) = (self.budget.room(), texts.len());
        if texts.iter().map(|text| weight(text)).sum::<usize>() <= room {
            return None;
        }
        let last = texts.pop_if(|last| weight(last) <= room / 2);
        let left = room - last.as_deref().map_or(0, weight);
        let mut fitted = vec![None; count];
        fitted[count - 1] = last;
        fitted[0] = Some(self.spills.fit(texts.join("\n"), left).await);
        Some(fitted)
    }
}
