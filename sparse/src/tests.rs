use std::{io, os::unix::fs::FileExt};

use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;

const SIZE: usize = 3 * MAX_DATA_BYTES + 5;

fn read_all(stream: &[u8]) -> io::Result<Vec<(String, Vec<u8>)>> {
    let mut reader = Reader::new(stream);
    let mut parts = Vec::new();
    while let Some(part) = reader.next_part()? {
        parts.push((part.name, reader.whole(SIZE)?));
    }
    Ok(parts)
}

fn sample() -> Vec<u8> {
    let mut stream = Vec::new();
    let mut writer = Writer::new(&mut stream);
    writer.whole("a", b"hello").unwrap();
    writer.part("b", 100).unwrap();
    writer.data(10, b"one").unwrap();
    writer.data(90, b"two").unwrap();
    writer.end().unwrap();
    stream
}

proptest! {
    #![proptest_config(Config { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_file_arrives_whole_and_its_zeros_are_not_sent(runs in vec((0..SIZE, 0..20_000_usize, 0..3_u8), 0..8)) {
        let file = tempfile::tempfile().unwrap();
        let mut expected = vec![0; SIZE];
        file.set_len(SIZE as u64).unwrap();
        for (start, length, byte) in runs {
            let run = &mut expected[start..SIZE.min(start + length)];
            run.fill(byte);
            file.write_all_at(run, start as u64).unwrap();
        }
        let mut stream = Vec::new();
        let mut writer = Writer::new(&mut stream);
        writer.part("disk", SIZE as u64).unwrap();
        for_each_extent(&file, |offset, bytes| writer.data(offset, bytes)).unwrap();
        writer.end().unwrap();

        let pages = expected.chunks(4096).filter(|page| **page != [0; 4096][..page.len()]).count();
        prop_assert!(stream.len() <= pages * (4096 + 13) + 30);
        prop_assert!(read_all(&stream).unwrap() == [("disk".into(), expected)]);
    }
}

#[test]
fn a_stream_that_is_cut_anywhere_is_refused() {
    let stream = sample();
    assert_eq!(read_all(&stream).unwrap().len(), 2);
    for length in 0..stream.len() {
        assert_eq!(read_all(&stream[..length]).unwrap_err().to_string(), "it is cut short");
    }
}

#[test]
fn no_change_to_a_byte_gives_data_outside_its_part() {
    for (index, byte) in
        (0..sample().len()).flat_map(|index| [0, 1, 0x7f, 0xff, DATA].map(|byte| (index, byte)))
    {
        let mut stream = sample();
        stream[index] = byte;
        let mut reader = Reader::new(&stream[..]);
        while let Ok(Some(part)) = reader.next_part() {
            let mut end = 0;
            while let Ok(Some((offset, bytes))) = reader.next_data() {
                assert!(offset >= end && offset + bytes.len() as u64 <= part.size);
                end = offset + bytes.len() as u64;
            }
        }
    }
}
