/* What the host reads from an interpreter. The first byte says how it is cut into chunks. */
#include "code/internal.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    struct decoder decoder = { 0 };
    decoder_reset(&decoder, "0000000000000000", STAGE_WITHIN);
    size_t step = (size_t)(data[0] >> 1) + 1;
    size_t given = 0;
    for (size_t at = 1; at < size; at += step) {
        struct chunk chunk = { data[0] & 1, .data = data + at, .size = LESSER(step, size - at) };
        REQUIRE(decoder_feed(&decoder, &chunk) == 0);
        for (enum finding found = FOUND_OUTPUT; found != FOUND_NOTHING;) {
            auto_json json_t *message = NULL;
            found = decoder_next(&decoder, at + step >= size, &chunk, &message);
            given += found == FOUND_OUTPUT ? chunk.size : 0;
            json_decref(message_result(message));
            json_decref(message_error(message));
        }
    }
    REQUIRE(given < size);
    decoder_clear(&decoder);
    return 0;
}
