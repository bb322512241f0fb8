//! The kernels, writing to a buffer that exists, beside a copy and ONNX Runtime.

use std::cell::RefCell;
use std::hint::black_box;

use anyhow::{Result, bail};
use quantlane::{Activation, Element, Overflow, Quantized, ScatterMode, View};
use quantlane_example_support::five_ops::SLOPE;

use super::workload::{Op, Operand, Random, Workload, blend};
use crate::compare::harness::{Contender, Field, writing};
use crate::compare::onnx::Graph;

/// The copy reads and writes as many bytes in all as the operation does.
pub fn beside_copy(work: &Workload) -> Result<Field> {
    let len = work.bytes() / 2;
    // Whole pages apart. Two allocations often lie 16 bytes more than that apart, where glibc's
    // `rep movsb` runs at a fifteenth of its speed on a Zen 3.
    let apart = len.next_multiple_of(4096);
    // Not zeros, which could all be one page of memory.
    let buffer = RefCell::new(vec![1u8; apart + len]);
    let copy = Contender::yardstick("copy_from_slice", move || {
        let mut buffer = buffer.borrow_mut();
        let (source, target) = buffer.split_at_mut(apart);
        black_box(target).copy_from_slice(black_box(&source[..len]));
        Ok(())
    });
    Ok(work.field(ours(work, work.index())?, vec![copy]))
}

pub fn beside_onnxruntime(work: &Workload, threads: usize) -> Result<Field> {
    // ScatterND's threads share the updates out, and would race on a repeated row.
    let index = work.distinct_index();
    let shape = &work.shape[..];
    let load = |name| Graph::load(name, threads);
    let theirs = match work.op {
        Op::LeakyRelu => {
            let graph = load("LeakyRelu")?.input("x", shape, &work.first::<f32>().values)?;
            vec![graph.contender::<f32>(shape)?]
        }
        Op::QuantizedAdd => {
            let graph = load("QLinearAdd")?
                .input("a", shape, &work.first::<u8>().values)?
                .input("b", shape, &work.second::<u8>().values)?;
            vec![graph.contender::<u8>(shape)?]
        }
        Op::ScatterAdd => {
            let per_element: Vec<_> = index
                .iter()
                .flat_map(|&row| std::iter::repeat_n(row as i32, shape[1]))
                .collect();
            let graphs = [
                load("ScatterND")?.input("index", &[shape[0], 1], &index)?,
                load("ScatterElements")?.input("index", shape, &per_element)?,
            ];
            let finish = |graph: Graph| {
                graph
                    .input("x", shape, &work.first::<f32>().values)?
                    .input("updates", shape, &work.second::<f32>().values)?
                    .contender::<f32>(shape)
            };
            graphs.into_iter().map(finish).collect::<Result<_>>()?
        }
        op => bail!("there is no ONNX graph for {}", op.name()),
    };
    Ok(work.field(ours(work, index)?, theirs))
}

/// Only a scatter reads `index`.
fn ours(work: &Workload, index: Vec<i64>) -> Result<Contender> {
    let shape = &work.shape;
    match work.op {
        Op::Relu => {
            let x = work.first::<f32>();
            writing(shape, move |cx, out| {
                quantlane::relu_into(cx, &view(&x)?, out)
            })
        }
        Op::LeakyRelu => {
            let x = work.first::<f32>();
            writing(shape, move |cx, out| {
                quantlane::leaky_relu_into(cx, &view(&x)?, SLOPE, out)
            })
        }
        Op::SubU8 => sub::<u8>(work, Overflow::Wrap),
        Op::SubSaturate => sub::<i16>(work, Overflow::Saturate),
        Op::QuantizedAdd => {
            let (a, b, blend) = (work.first::<u8>(), work.second::<u8>(), blend()?);
            writing(shape, move |cx, out| {
                let a = Quantized::new(view(&a)?, blend.a);
                let b = Quantized::new(view(&b)?, blend.b);
                quantlane::quantized_add_into(cx, &a, &b, blend.output, Activation::None, out)
            })
        }
        Op::ScatterAdd => {
            let (x, updates) = (work.first::<f32>(), work.second::<f32>());
            writing(shape, move |cx, out| {
                let (x, index, updates) = (view(&x)?, View::from(&index[..]), view(&updates)?);
                quantlane::scatter_into(cx, &x, 0, &index, &updates, ScatterMode::Add, out)
            })
        }
        Op::InterleaveU8 => interleave::<u8>(work),
        Op::InterleaveF32 => interleave::<f32>(work),
    }
}

fn sub<A: quantlane::Widening + Random>(work: &Workload, overflow: Overflow) -> Result<Contender> {
    let (a, b) = (work.first::<A>(), work.second::<u8>());
    writing(&work.shape, move |cx, out| {
        quantlane::widening_sub_into(cx, &view(&a)?, &view(&b)?, overflow, out)
    })
}

fn interleave<T: Element + Random + Into<f64>>(work: &Workload) -> Result<Contender> {
    let x = work.first::<T>();
    let packed = [work.shape[0].div_ceil(4), 4 * work.shape[1]];
    writing(&packed, move |cx, out| {
        quantlane::interleave_4x4_into(cx, &view(&x)?, out)
    })
}

fn view<T: Element>(operand: &Operand<T>) -> quantlane::Result<View<'_, T>> {
    assert!(!operand.transposed, "kernel rows are contiguous");
    View::new(&operand.values, &operand.shape)
}
