//! Checks of the code that ships: shared by the tests here and by the fuzz targets.

pub mod asks;
pub mod broker;
pub mod guard;
pub mod run;
pub mod system;
pub mod tree;
