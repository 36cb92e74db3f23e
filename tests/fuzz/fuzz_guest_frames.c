/* Everything that the host reads from init, through a real socket and on into a Result. */
#include <string.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "fuzz.h"
#include "model/result.h"
#include "wire/guest.h"

static void use(const struct guest_report *report)
{
    for (const char *next = report->error.message; *next; next++)
        REQUIRE((unsigned char)*next >= ' ');
    REQUIRE(report->type != GUEST_FAILED || report->error.code < 0);
    struct outcome outcome = {
        .refusal = report->type == GUEST_FAILED ? REASON_NOT_FOUND : REASON_EXITED,
        .refusal_message = report->error.message,
        .exit_code = (int)report->exit_code,
        .signal = (int)report->signal,
    };
    auto_json json_t *result = json_object();
    REQUIRE(result_describe(&outcome, result) == 0);
    REQUIRE(get_integer(result, "exit_code", -1) >= 0 && get_integer(result, "exit_code", 0) < 256);
    REQUIRE(set_bytes(result, "stdout", report->data, report->size) == 0);
    auto_buffer struct buffer back = { 0 };
    REQUIRE(get_bytes(result, "stdout", &back) == 0 && back.size == report->size);
    REQUIRE(back.size == 0 || memcmp(back.data, report->data, back.size) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int pair[2];
    if (size == 0 || size > 32 * KIB)
        return 0;
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    auto_channel struct channel channel = channel_take(pair[0], GUEST_MAX_REPORT_BYTES);
    enum guest_phase phase = data[0] % PHASE_OVER;
    REQUIRE(write_all(pair[1], data + 1, size - 1) == 0);
    close(pair[1]);
    struct frame frame;
    struct guest_report report;
    while (channel_receive(&channel, &frame) > 0 &&
           guest_report_decode(&frame, &phase, &report) == 0)
        use(&report);
    return 0;
}
