#include <sys/socket.h>

#include "base/clock.h"
#include "unit.h"
#include "wire/guest.h"

static void connect_pair(struct channel *a, struct channel *b, size_t max_payload)
{
    int pair[2];
    assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    *a = channel_take(pair[0], max_payload);
    *b = channel_take(pair[1], max_payload);
}

static void short_input_is_refused_and_nothing_is_consumed(void **state)
{
    struct reader reader = { .next = (const uint8_t *)"abc", .left = 3 };
    assert_null(read_bytes(&reader, SIZE_MAX));
    assert_int_equal(reader.left, 3);
    assert_int_equal(read_u8(&reader), 0);
    assert_int_equal(read_end(&reader), -EBADMSG);
}

static void text_with_a_nul_inside_is_refused(void **state)
{
    struct reader reader = { .next = (const uint8_t *)"\3\0\0\0a\0b", .left = 8 };
    assert_string_equal(read_text(&reader, 100), "");
    assert_int_equal(read_end(&reader), -EBADMSG);
}

static void a_frame_at_the_limit_arrives_whole_and_one_past_it_is_refused(void **state)
{
    auto_channel struct channel sender;
    auto_channel struct channel receiver;
    connect_pair(&sender, &receiver, MIB);
    auto_free uint8_t *data = calloc(1, MIB + 1);
    data[MIB - 1] = 7;
    assert_ok(channel_send(&sender, 5, data, MIB));
    assert_true(channel_is_backlogged(&sender));
    assert_ok(channel_send(&sender, 6, data, MIB + 1));
    struct frame frame;
    while (channel_receive(&receiver, &frame) == 0)
        assert_ok(channel_flush(&sender));
    assert_int_equal(frame.type, 5);
    assert_int_equal(frame.payload.left, MIB);
    assert_memory_equal(frame.payload.next, data, MIB);
    assert_ok(channel_flush(&sender));
    assert_int_equal(channel_receive(&receiver, &frame), -EBADMSG);
}

static void a_silent_peer_meets_the_deadline_and_a_gone_one_is_noticed(void **state)
{
    auto_channel struct channel near;
    struct channel far;
    struct frame frame;
    connect_pair(&near, &far, 16);
    assert_int_equal(channel_wait_receive(&near, &frame, -1, deadline_after(1)), -ETIMEDOUT);
    channel_close(&far);
    assert_int_equal(channel_wait_receive(&near, &frame, -1, NO_DEADLINE), -EPIPE);
}

static int decode(struct guest_report report, size_t extra, enum guest_phase phase,
                  struct guest_report *out)
{
    auto_buffer struct buffer payload = { 0 };
    guest_report_encode(&report, &payload);
    buffer_add(&payload, "....", extra);
    struct frame frame = { report.type, { .next = payload.data, .left = payload.size } };
    return guest_report_decode(&frame, &phase, out);
}

static void init_may_say_only_what_the_phase_permits(void **state)
{
    struct guest_report out;
    struct guest_report exited = { .type = GUEST_EXITED, .exit_code = 255 };
    assert_ok(decode(exited, 0, PHASE_RUNNING, &out));
    assert_int_equal(out.exit_code, 255);
    assert_int_equal(decode(exited, 0, PHASE_STARTING, &out), -EBADMSG);
    assert_int_equal(decode(exited, 0, PHASE_EXITED, &out), -EBADMSG);
    assert_int_equal(decode(exited, 1, PHASE_RUNNING, &out), -EBADMSG);
    exited.exit_code = 256;
    assert_int_equal(decode(exited, 0, PHASE_RUNNING, &out), -EBADMSG);
}

static void what_init_says_cannot_drive_a_terminal(void **state)
{
    struct guest_report out;
    struct guest_report failed = { .type = GUEST_FAILED,
                                   .error = { .code = -ENOENT, .message = "a\033[2J\n\xff" } };
    assert_ok(decode(failed, 0, PHASE_STARTING, &out));
    assert_string_equal(out.error.message, "a\\x1b[2J\\n\\xff");
}

RUN_TESTS(cmocka_unit_test(short_input_is_refused_and_nothing_is_consumed),
          cmocka_unit_test(text_with_a_nul_inside_is_refused),
          cmocka_unit_test(a_frame_at_the_limit_arrives_whole_and_one_past_it_is_refused),
          cmocka_unit_test(a_silent_peer_meets_the_deadline_and_a_gone_one_is_noticed),
          cmocka_unit_test(init_may_say_only_what_the_phase_permits),
          cmocka_unit_test(what_init_says_cannot_drive_a_terminal))
