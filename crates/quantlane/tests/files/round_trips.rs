//! What is loaded behaves as what was saved, whichever instruction set did either.

use fastrand::Rng;
use quantlane::{
    Activation, Conv1dOptions, Conv2dOptions, LayerOptions, ModelFile, QConv1d, QConv2d,
    QEmbedding, QLinear, QParams, QWeights, Result, RmsNorm, View,
};

use crate::{bits, contexts};

fn floats(rng: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| rng.f32() * 4.0 - 2.0).collect()
}

fn weights(rng: &mut Rng, shape: &[usize]) -> Result<QWeights> {
    let codes = (0..shape.iter().product()).map(|_| rng.i8(..)).collect();
    let scales = Vec::from_iter((0..shape[0]).map(|_| 1e-4 + rng.f32() * 1e-3));
    QWeights::new(codes, shape, &scales, Some(&floats(rng, shape[0])))
}

fn every_option() -> Result<[LayerOptions; 11]> {
    let (input, output) = (QParams::u8(0.017, 131)?, QParams::u8(0.03, 255)?);
    let with = |activation| LayerOptions::new().with_activation(activation);
    Ok([
        with(Activation::None),
        with(Activation::Relu).with_input(input),
        with(Activation::Relu6).with_output(output),
        with(Activation::LeakyRelu(-0.1))
            .with_input(input)
            .with_output(output),
        with(Activation::Gelu),
        with(Activation::Silu),
        with(Activation::Sigmoid),
        with(Activation::HardSwish).with_output(output),
        with(Activation::HardSigmoid),
        with(Activation::Tanh),
        with(Activation::GeluTanh),
    ])
}

fn reload(fill: impl FnOnce(&mut ModelFile) -> Result<()>) -> Result<ModelFile> {
    let mut file = ModelFile::new();
    fill(&mut file)?;
    // From an odd address, since `include_bytes!` promises no better.
    ModelFile::from_bytes(&[vec![0], file.to_bytes()?].concat()[1..])
}

#[test]
fn linear_layers() -> Result<()> {
    let rng = &mut Rng::with_seed(1);
    for shape in [[1, 1], [37, 131], [64, 64]] {
        let (weights, x) = (weights(rng, &shape)?, floats(rng, 7 * shape[1]));
        let x = View::new(&x, &[7, shape[1]])?;
        for options in every_option()? {
            for writer in contexts() {
                let saved = QLinear::new(&writer, &weights)?.with_options(options)?;
                let expected = bits(saved.forward(&writer, &x)?.into_vec());
                let file = reload(|file| file.insert_linear("a", &saved))?;
                for reader in contexts() {
                    let loaded = file.linear(&reader, "a")?;
                    assert_eq!(
                        (&loaded.to_weights(), loaded.options()),
                        (&weights, options)
                    );
                    assert_eq!(bits(loaded.forward(&reader, &x)?.into_vec()), expected);
                }
            }
        }
    }
    Ok(())
}

fn convolution(shape: [usize; 4], window: Conv2dOptions) -> Result<()> {
    let (rng, channels) = (&mut Rng::with_seed(2), shape[1] * window.groups);
    let (weights, x) = (weights(rng, &shape)?, floats(rng, 2 * channels * 9 * 10));
    let x = View::new(&x, &[2, channels, 9, 10])?;
    for options in every_option()? {
        for writer in contexts() {
            let saved = QConv2d::new(&writer, &weights, window)?.with_options(options)?;
            let expected = bits(saved.forward(&writer, &x)?.into_vec());
            let file = reload(|file| file.insert_conv2d("a", &saved))?;
            for reader in contexts() {
                let loaded = file.conv2d(&reader, "a")?;
                assert_eq!(
                    (&loaded.to_weights(), loaded.options()),
                    (&weights, options)
                );
                assert_eq!(loaded.conv_options(), window);
                assert_eq!(bits(loaded.forward(&reader, &x)?.into_vec()), expected);
            }
        }
    }
    Ok(())
}

const PADDED: Conv2dOptions = Conv2dOptions::new().with_padding([1; 4]);

#[test]
fn direct_convolution() -> Result<()> {
    let window = PADDED.with_stride([2, 1]).with_dilation([1, 2]);
    convolution([19, 3, 5, 2], window.with_padding([0, 1, 2, 3]))
}

#[test]
fn three_by_three_convolution() -> Result<()> {
    convolution([64, 64, 3, 3], PADDED)?;
    convolution([35, 33, 3, 3], PADDED)
}

#[test]
fn grouped_convolution() -> Result<()> {
    convolution([15, 4, 3, 2], PADDED.with_groups(3))
}

#[test]
fn depthwise_convolution() -> Result<()> {
    convolution([21, 1, 3, 3], PADDED.with_groups(21))
}

#[test]
fn tensors_of_any_layout_keep_their_bits() -> Result<()> {
    let data = [-0.0, f32::INFINITY, f32::from_bits(0x7FC0_1234), 1e-45];
    let cases: [(_, &[usize]); 4] = [
        (View::strided(&data, 1, &[2, 2], &[-1, 2])?, &[1, 3, 0, 2]),
        (View::strided(&data, 2, &[3], &[0])?, &[2, 2, 2]),
        (View::new(&data[..1], &[])?, &[0]),
        (View::new(&[], &[3, 0])?, &[]),
    ];
    for (view, order) in cases {
        let loaded = reload(|file| file.insert_tensor("t", &view))?.tensor("t")?;
        assert_eq!(loaded.shape(), view.shape());
        assert_eq!(
            bits(loaded.into_vec()),
            bits(order.iter().map(|&i| data[i]).collect())
        );
    }
    Ok(())
}

#[test]
fn odd_names_and_extreme_values() -> Result<()> {
    assert_eq!(reload(|_| Ok(()))?.names().count(), 0);
    for text in ["", "\"\\\0\n", "量子化"] {
        assert_eq!(
            reload(|file| file.insert_text(text, text))?.text(text)?,
            text
        );
    }
    for params in [
        QParams::u8(f32::MAX, 255)?,
        QParams::i8(f32::MIN_POSITIVE, -128)?,
    ] {
        assert_eq!(
            reload(|file| file.insert_params("p", params))?.params("p")?,
            params
        );
    }
    Ok(())
}

#[test]
fn tables_norms_and_one_row_convolutions() -> Result<()> {
    let rng = &mut Rng::with_seed(5);
    let (x, gains, filters) = (
        floats(rng, 6 * 11),
        floats(rng, 11),
        weights(rng, &[4, 3, 3])?,
    );
    let (x, ids) = (View::new(&x, &[1, 6, 11])?, [5u32, 0, 5][..].into());
    let window = Conv1dOptions::new()
        .with_stride(2)
        .with_padding([2, 1])
        .with_dilation(2)
        .with_groups(2);
    for cx in contexts() {
        let table = QEmbedding::new(QWeights::from_float(
            &cx,
            &View::new(&floats(rng, 66), &[6, 11])?,
            None,
            None,
        )?)?;
        let (norm, conv) = (
            RmsNorm::new(&cx, &gains[..].into(), 0.25)?,
            QConv1d::new(&cx, &filters, window)?,
        );
        let file = reload(|file| {
            file.insert_embedding("table", &table)?;
            file.insert_rms_norm("norm", &norm)?;
            file.insert_conv1d("conv", &conv)
        })?;
        for (loaded, saved) in [
            (
                file.embedding("table")?.forward(&cx, &ids)?,
                table.forward(&cx, &ids)?,
            ),
            (
                file.rms_norm(&cx, "norm")?.forward(&cx, &x)?,
                norm.forward(&cx, &x)?,
            ),
            (
                file.conv1d(&cx, "conv")?.forward(&cx, &x)?,
                conv.forward(&cx, &x)?,
            ),
        ] {
            assert_eq!(bits(loaded.into_vec()), bits(saved.into_vec()));
        }
        assert!(file.embedding("conv").is_err() && file.conv1d(&cx, "table").is_err());
    }
    Ok(())
}
