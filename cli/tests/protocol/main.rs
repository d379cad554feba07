//! The broker's side of the wire protocol, checked from outside with a strict client.

#![cfg(unix)]

#[macro_use]
mod pattern;
mod client;
#[path = "../common/mod.rs"]
mod common;
mod rig;
mod strict;

mod asks;
mod control;
mod crashes;
mod extensions;
mod folder;
mod framing;
mod golden;
mod limits;
mod load;
mod mail;
mod ours;
mod packs;
mod pi;
mod pi_clients;
mod pi_commands;
mod roster;
mod sending;
mod stored;
