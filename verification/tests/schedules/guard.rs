//! The guard between a client and its servers.

use unwedge_verification::guard::play;

#[test]
fn long_schedules() {
    crate::assert_reached(
        &crate::scripts::<2, _>(1500, 160, play),
        "--timeout, (--max-time), given up, open requests, server's answer is, did not reach, \
         is not repeated, late answer, notice, replayed, discover, settled, subscription repeated, \
         kept for the next, taken back, question timed out, late reply, alias, question's alias, \
         never started, frozen, refused the handshake, outlasted the grace, signalled, \
         left in the pipe, backed up, spared for work, spared for output, busy for too long, \
         missed three, question named, the start counted, call recovered, answer recovered, \
         answer logged, spared for a call, --max-answer, masked",
    );
}
