//! JPEGs of any size, made at once.

/// A mid-grey JPEG of one component. Each Huffman table has one code, a zero bit, which says that a
/// block does not change or that it ends. So the scan is two zero bits a block.
pub fn flat_jpeg(width: u16, height: u16) -> Vec<u8> {
    let segment = |marker: u8, parts: &[&[u8]]| {
        let content = parts.concat();
        let length = u16::try_from(content.len() + 2).unwrap().to_be_bytes();
        [&[0xff, marker], &length, &content[..]].concat()
    };
    let size = [height.to_be_bytes(), width.to_be_bytes()].concat();
    let blocks = usize::from(width.div_ceil(8)) * usize::from(height.div_ceil(8));
    [
        vec![0xff, 0xd8],
        segment(0xdb, &[&[0], &[1; 64]]),
        segment(0xc0, &[&[8], &size, &[1, 1, 0x11, 0]]),
        segment(0xc4, &[&[0x00, 1], &[0; 16]]),
        segment(0xc4, &[&[0x10, 1], &[0; 16]]),
        segment(0xda, &[&[1, 1, 0, 0, 63, 0]]),
        vec![0; blocks.div_ceil(4)],
        vec![0xff, 0xd9],
    ]
    .concat()
}
