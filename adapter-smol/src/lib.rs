//! Deadlock-free asks between agents, and tool processes that always end, on smol.

#![cfg(unix)]

mod runtime;

unwedge_adapter::export_api!(runtime::Smol);
