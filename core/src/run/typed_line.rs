//! [`TypedLine`]: how much more can be typed on a terminal, whose kernel drops the end of a long line.

/// The keys after which the kernel holds no unfinished line: the line ends, Ctrl-C, Ctrl-D and Ctrl-U.
const ENDS_LINE: &[u8] = b"\n\r\x03\x04\x15";

/// The unfinished line in a terminal.
#[derive(Debug)]
pub struct TypedLine {
    max_len: usize,
    len: usize,
}

impl TypedLine {
    /// An empty line, which can take `max_len` bytes and its end.
    pub fn new(max_len: usize) -> Self {
        assert!(max_len > 0, "nothing could ever be typed");
        Self { max_len, len: 0 }
    }

    /// How many of these bytes can be typed now. If none can, the line must first be handed to the program.
    pub fn room_for(&self, bytes: &[u8]) -> usize {
        // A terminal takes no more at once, and looking at all of a large input each time would be slow.
        let bytes = &bytes[..bytes.len().min(self.max_len + 1)];
        let mut len = self.len;
        for (index, byte) in bytes.iter().enumerate() {
            len = if ENDS_LINE.contains(byte) { 0 } else { len + 1 };
            if len > self.max_len {
                return index;
            }
        }
        bytes.len()
    }

    /// Notes bytes that have been typed.
    pub fn handle_typed(&mut self, bytes: &[u8]) {
        self.len = match bytes.iter().rposition(|byte| ENDS_LINE.contains(byte)) {
            Some(end) => bytes.len() - end - 1,
            None => self.len + bytes.len(),
        };
        debug_assert!(self.len <= self.max_len, "more was typed than had room");
    }

    /// Notes that the program has been handed the line so far.
    pub fn clear(&mut self) {
        self.len = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_line_has_room_only_for_its_end() {
        let mut line = TypedLine::new(4);
        assert_eq!(line.room_for(b"abcdefg"), 4);
        line.handle_typed(b"x\nab");
        assert_eq!(line.room_for(b"cde"), 2);
        line.handle_typed(b"cd");
        assert_eq!([line.room_for(b"e"), line.room_for(b"\nabc")], [0, 4]);
        line.clear();
        assert_eq!(line.room_for(b"e"), 1);
    }
}
