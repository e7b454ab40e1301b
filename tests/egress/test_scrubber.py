"""Taking values out of bytes, as pure functions."""

import base64
import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st
from wsproto.frame_protocol import FrameProtocol

from jaild.egress.secrets.responses import Frames, Inflater, Unsearchable
from jaild.egress.secrets.scrubber import Scrubber, spellings_of

VALUE = b"sk-ab/sk-ac+Zq7w3Lm9"
SPELLINGS = spellings_of(VALUE, b"<here>")
texts = st.lists(st.sampled_from([VALUE, VALUE[:9], b"s", b"\n", b".", b"." * 70]), max_size=8).map(b"".join)


@given(texts, st.lists(st.tuples(st.integers(1, 25), st.booleans()), max_size=20), st.booleans())
def test_the_result_is_the_same_wherever_a_stream_is_cut_or_pauses(text, cuts, same_length):
    scrubber, out, rest = Scrubber(SPELLINGS, same_length), b"", text
    for size, pauses in cuts:
        out += scrubber.feed(rest[:size]) + (scrubber.pause() if pauses else b"")
        rest = rest[size:]
    assert out + scrubber.whole(rest) == text.replace(VALUE, b"*" * len(VALUE) if same_length else b"<here>")


@given(texts, st.integers(1, 5))
def test_the_slowest_sender_gives_away_at_most_three_bytes_and_loses_none(text, size):
    scrubber, out = Scrubber(SPELLINGS, same_length=True), b""
    for start in range(0, len(text), size):
        out += scrubber.feed(text[start : start + size]) + scrubber.pause() + scrubber.long_pause()
    out += scrubber.whole(b"")
    for shown, wanted, sent in zip(out, text.replace(VALUE, b"?" * 3 + b"*" * (len(VALUE) - 3)), text, strict=True):
        assert shown in (b"*%c" % sent if wanted == ord("?") else [wanted])


def test_where_a_piece_is_cut_does_not_tell_whether_a_guess_was_right():
    right, wrong = (Scrubber(SPELLINGS).feed(b"." * 100 + guess) for guess in (b"sk-ab", b"sk-aX"))
    assert right == wrong
    assert Scrubber(SPELLINGS).feed(b"data: sk-\n\n") == b"data: sk-\n\n"


@given(st.binary(max_size=5), st.binary(max_size=5), st.sampled_from([base64.b64encode, base64.urlsafe_b64encode]))
def test_a_value_is_found_anywhere_inside_base64(before, after, encode):
    assert Scrubber(SPELLINGS).whole(encode(before + VALUE + after)).count(b"*") >= len(VALUE) * 4 // 3 - 1


def test_a_compressed_flood_comes_in_small_pieces_and_a_cut_one_is_an_error():
    packed, headers = gzip.compress(bytes(8 << 20)), [(b"content-encoding", b"GZIP")]
    sizes = [len(piece) for piece in Inflater(headers).pieces(packed * 2)]
    assert sum(sizes) == 16 << 20 and max(sizes) <= 64 << 10
    list((cut := Inflater(headers)).pieces(packed[:100]))
    with pytest.raises(Unsearchable):
        cut.finish()


def test_a_long_websocket_message_arrives_whole_and_without_the_value():
    text, server, client = "é世" * 300_000 + VALUE.decode(), FrameProtocol(False, []), FrameProtocol(True, [])
    sent, frames = bytes(server.send_data(text * 2) + server.close(1000, VALUE.decode())), Frames(SPELLINGS)
    for start in range(0, len(sent), 16383):
        client.receive_bytes(frames.feed(sent[start : start + 16383]))
    *parts, (_, reason) = [frame.payload for frame in client.received_frames()]
    assert "".join(parts) == text.replace(VALUE.decode(), "<here>") * 2 and set(reason) == {"*"}
