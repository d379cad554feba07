//! The guard between a client and its servers.

use unwedge_verification::guard::play;

#[test]
fn long_schedules() {
    crate::assert_reached(
        &crate::scripts::<2, _>(1500, 160, play),
        "--timeout, (--max-time), given up, open requests, server's answer is, did not reach, \
         is not repeated, late server response, restart note, replayed, discover, backoff reset, \
         subscription repeated, kept for the next, removed from the queue, \
         server request timed out, late client response, client request aliased, \
         server request aliased, never started, frozen, refused the handshake, \
         outlasted the grace, signalled, left in the pipe, backed up, spared for work, \
         spared for output, busy for too long, missed three, server request named, \
         the start counted, request recovered, response recovered, response logged, \
         spared for a request, --max-answer, masked",
    );
}
