"""Shows that scripts/check-api.py tells breaking changes from compatible ones."""

import json
import os
import subprocess
import sys
import unittest
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "scripts"))

from api_promises import Crate

SEALED = "mod private { pub trait Sealed {} } pub trait T: private::Sealed"

# Each is a module before and after.
BREAKING = [
    ("pub fn f() {}", ""),
    ("pub fn f() {}", "#[doc(hidden)] pub fn f() {}"),
    ("pub fn f() {}", "pub unsafe fn f() {}"),
    ("pub const fn f() {}", "pub fn f() {}"),
    ("pub fn f(_: u8) {}", "pub fn f(_: u16) {}"),
    ("pub fn f(_: &[u8]) {}", "pub fn f(_: &mut [u8]) {}"),
    ("pub fn f() -> Option<u8> { None }", "pub fn f() -> Option<i8> { None }"),
    ("pub fn f<T>(_: T) {}", "pub fn f<T: Copy>(_: T) {}"),
    ("pub fn f(_: impl Fn()) {}", "pub fn f(_: impl Fn() + Send) {}"),
    ("pub mod a { pub fn f() {} }", "pub mod a {} pub fn f() {}"),
    ("mod a { pub fn f() {} } pub use a::*;", "mod a { pub fn f() {} }"),
    ("pub use std::cell::Cell as C;", "pub use std::cell::RefCell as C;"),
    ("pub const C: u8 = 0;", "pub const C: u16 = 0;"),
    ("pub type A = u8;", "pub type A = u16;"),
    ("pub struct S { pub a: u8 }", "pub struct S { pub a: u8, pub b: u8 }"),
    ("pub struct S { pub a: u8 }", "pub struct S { pub a: u8, b: u8 }"),
    ("pub struct S(pub u8);", "pub struct S(u8);"),
    ("pub struct S;", "#[non_exhaustive] pub struct S;"),
    ("pub struct S;", "pub struct S {}"),
    ("#[repr(C)] pub struct S(u8);", "pub struct S(u8);"),
    ("#[derive(Clone)] pub struct S;", "pub struct S;"),
    ("pub struct S(u8);", "pub struct S(std::rc::Rc<u8>);"),
    ("pub struct S(u8);", "pub struct S(Box<dyn Fn() + Send + Sync>);"),
    ("pub struct S; impl S { pub fn f(&self) {} }", "pub struct S; impl S { pub fn f(self) {} }"),
    (
        "pub struct S<T>(T); impl<T> S<T> { pub fn f() {} }",
        "pub struct S<T>(T); impl<T: Copy> S<T> { pub fn f() {} }",
    ),
    ("pub enum E { A }", "pub enum E { A, B }"),
    ("pub enum E { A(u8) }", "pub enum E { A(u8, u8) }"),
    ("#[non_exhaustive] pub enum E { A }", "#[non_exhaustive] pub enum E { B, A }"),
    ("#[non_exhaustive] pub enum E { A }", "#[non_exhaustive] pub enum E { A, B(u8) }"),
    ("pub trait T {}", "pub trait T { fn f(&self); }"),
    ("pub trait T {}", "pub trait T: Send {}"),
    ("pub trait T {}", SEALED + " {}"),
    ("pub trait T {}", "pub trait T { fn f<A>(&self) {} }"),
    ("pub trait T { fn f(&self) {} }", "pub trait T { fn f(&self); }"),
    ("pub trait T {} impl T for u8 {}", "pub trait T {}"),
]

COMPATIBLE = [
    ("pub fn f(a: u8) {}", "pub const fn f(b: u8) {} pub fn g() {}"),
    ("pub fn f<T: Copy>(_: T) {}", "pub fn f<T>(_: T) where T: Copy {}"),
    (
        "pub struct S; pub fn f(_: S) {}",
        "mod a { pub struct S; } pub use a::S; pub fn f(_: a::S) {}",
    ),
    ("pub struct S(u8);", "#[derive(Clone)] pub struct S(u16);"),
    ("#[non_exhaustive] pub struct S {}", "#[non_exhaustive] pub struct S { pub a: u8 }"),
    ("#[non_exhaustive] pub enum E { A }", "#[non_exhaustive] pub enum E { A, B }"),
    ("pub trait T {}", "pub trait T { fn f(&self) {} }"),
    (SEALED + " {}", SEALED + " { fn f(&self); }"),
    ("#[doc(hidden)] pub fn f() {}", ""),
]


def lost(changes: list[tuple[str, str]]) -> dict[tuple[str, str], set[str]]:
    """The promises that each change loses. Rustdoc is slow to start, so each is a module."""
    before, after = (promises([change[side] for change in changes]) for side in (0, 1))
    return {
        change: {line for line in before - after if line.startswith(f"c::m{i}::")}
        for i, change in enumerate(changes)
    }


def promises(modules: list[str]) -> set[str]:
    flags = "--crate-name=c --edition=2024 -Zunstable-options --output-format=json -Awarnings -o -"
    docs = subprocess.check_output(
        ["rustdoc", "-", *flags.split()],
        input="".join(f"pub mod m{i} {{ {code} }}" for i, code in enumerate(modules)).encode(),
        env=os.environ | {"RUSTC_BOOTSTRAP": "1"},
    )
    return Crate(json.loads(docs)).promises()


class Changes(unittest.TestCase):
    def test_a_break_loses_a_promise(self) -> None:
        self.assertEqual([change for change, lines in lost(BREAKING).items() if not lines], [])

    def test_a_compatible_change_loses_none(self) -> None:
        self.assertEqual([lines for lines in lost(COMPATIBLE).values() if lines], [])


if __name__ == "__main__":
    unittest.main()
