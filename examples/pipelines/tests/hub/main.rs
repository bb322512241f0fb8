//! Finding a model's files, against a stand-in for the Hub.

mod cache;
mod faults;
mod mock;
mod pointers;
mod proxy;
mod requests;
mod shared;
mod user;
