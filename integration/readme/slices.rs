use quantlane::{Context, Overflow, Result, View};

fn main() -> Result<()> {
    let cx = Context::new()?; // the fastest instruction set, on this thread
    let pixels = View::new(&[10u8, 20, 30, 40, 50, 60], &[2, 3])?;
    let mean = View::from(&[15i16, 15, 100]);
    let centred = quantlane::widening_sub(&cx, &pixels, &mean, Overflow::Saturate)?;
    assert_eq!(centred.into_vec(), [-5, 5, -70, 25, 35, -40]);
    Ok(())
}
