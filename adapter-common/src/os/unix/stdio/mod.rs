//! A child's standard streams on Unix: pipes and pseudo-terminals.

pub(crate) mod pipe;
pub(crate) mod terminal;

use unwedge_core::run::internal::CodePage;

/// Programs here print UTF-8.
pub(crate) const CODE_PAGE: Option<CodePage> = None;
