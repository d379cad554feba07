//! The shipped capture beside a reference that keeps everything.

use unwedge_core::run::{Capture, Keep, Output, Piece};

/// A capture, the whole stream that it was given, and two readers that follow it.
#[derive(Clone, Debug)]
pub struct CaptureRig {
    shipped: Capture,
    cap: usize,
    keep: Keep,
    all: Vec<u8>,
    /// Where each piece that the reader got has ended.
    stops: Vec<usize>,
    /// What the reader of the head got.
    head: Vec<u8>,
}

impl CaptureRig {
    /// An empty capture.
    pub fn new(cap: usize, keep: Keep) -> Self {
        let shipped = Capture::new(cap, keep);
        Self { shipped, cap, keep, all: Vec::new(), stops: vec![0], head: Vec::new() }
    }

    /// Adds a chunk, of which up to `discard` bytes are skipped where the capture allows it.
    pub fn write(&mut self, chunk: &[u8], discard: usize) {
        let skippable = self.shipped.skippable(chunk.len());
        let (head_cap, tail_cap) = self.shares();
        let unwanted = chunk.len().saturating_sub(tail_cap);
        assert_eq!(skippable, if self.all.len() < head_cap { 0 } else { unwanted }, "skippable");
        self.shipped.skip(skippable.min(discard));
        self.shipped.push(&chunk[skippable.min(discard)..]);
        self.all.extend(chunk);
        self.shipped.assert_invariants();
        assert_eq!(self.shipped.is_truncated(), self.all.len() > self.cap, "is_truncated");
    }

    /// Lets both readers catch up. Each must get the stream's own bytes, and miss none that is kept.
    pub fn follow(&mut self) {
        let output = self.shipped.output();
        while let Some(piece) = self.shipped.read(self.offset() as u64) {
            let from = self.offset();
            let to = match piece {
                Piece::Bytes(bytes) => {
                    assert!(self.all[from..].starts_with(&bytes), "a reader got the wrong bytes");
                    from + bytes.len()
                }
                Piece::Missed(count) => {
                    assert!(from >= output.head().len(), "a reader missed some of the head");
                    assert_eq!(from + count as usize, self.all.len() - output.tail().len(), "gap");
                    from + count as usize
                }
                other => panic!("unknown piece {other:?}"),
            };
            assert!(to > from, "an empty piece");
            self.stops.push(to);
        }
        // With a tail too short for a character, a reader cannot yet be told where the gap ends.
        let behind = self.all.len() - self.offset();
        assert!(behind <= 3 || (1..=3).contains(&self.shares().1), "{behind} bytes are held back");

        if let Some(Piece::Bytes(bytes)) = self.shipped.read_head(self.head.len() as u64) {
            assert!(!bytes.is_empty(), "an empty piece of the head");
            self.head.extend(bytes);
        }
        assert!(
            self.head.len() + 3 >= self.shares().0.min(self.all.len()),
            "the head is held back"
        );
    }

    /// Ends the stream, and checks what was kept.
    pub fn finish(mut self) {
        self.shipped.close();
        self.follow();
        assert_eq!(self.offset(), self.all.len(), "a reader did not reach the end");

        let output = self.shipped.output();
        let mut at_once = Capture::new(self.cap, self.keep);
        at_once.push(&self.all);
        assert_eq!(output, at_once.output(), "the chunking changed the result");
        assert!(output.head().starts_with(&self.head), "the live head is not the report's");
        self.assert_cuts(&output);
        self.assert_text(&output);
    }

    fn assert_cuts(&self, output: &Output) {
        let all = &self.all;
        let head = output.head();
        let tail = output.tail();
        assert_eq!(output.total(), all.len() as u64, "the total");
        assert_eq!(output.is_truncated(), all.len() > self.cap, "is_truncated");
        assert!(all.starts_with(head) && all.ends_with(tail), "bytes that were never written");

        let (head_cap, tail_cap) =
            if all.len() > self.cap { self.shares() } else { (all.len(), 0) };
        for (kept, cap) in [(head.len(), head_cap), (tail.len(), tail_cap)] {
            assert!((kept..=kept + 3).contains(&cap), "{kept} bytes are kept of {cap}");
        }
        if let Ok(text) = str::from_utf8(all) {
            let whole = |at: &usize| text.is_char_boundary(*at);
            assert_eq!(Some(head.len()), (0..=head_cap).rfind(whole), "the first cut");
            let second = (all.len() - tail_cap..).find(whole);
            assert_eq!(Some(all.len() - tail.len()), second, "the second cut");
            // With no tail, every piece after the head is a count, which has no characters.
            let stops = self.stops.iter().filter(|at| self.shares().1 > 0 || **at <= head.len());
            assert!(stops.copied().all(|at| whole(&at)), "a live piece split a character");
        }
    }

    fn assert_text(&self, output: &Output) {
        let mut expected = output.head().to_vec();
        if self.all.len() > self.cap {
            if !expected.is_empty() && !expected.ends_with(b"\n") {
                expected.push(b'\n');
            }
            let total = self.all.len();
            let kept = output.head().len() + output.tail().len();
            expected.extend(
                format!("[truncated: {} of {total} bytes omitted]\n", total - kept).bytes(),
            );
        }
        expected.extend(output.tail());
        assert_eq!(output.bytes(), expected, "the truncation line");
        let safe: Vec<_> = expected.split(|byte| *byte == 0).map(String::from_utf8_lossy).collect();
        assert_eq!(output.text(), safe.join("\u{FFFD}"), "the text");
    }

    /// The caps of the head and of the tail.
    fn shares(&self) -> (usize, usize) {
        match self.keep {
            Keep::Head => (self.cap, 0),
            Keep::Tail => (0, self.cap),
            _ => (self.cap.div_ceil(2), self.cap / 2),
        }
    }

    fn offset(&self) -> usize {
        self.stops[self.stops.len() - 1]
    }
}
