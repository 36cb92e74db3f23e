/* What the host reads from init on a file stream, on into JSON and back. */
#include <string.h>

#include "fuzz.h"
#include "provider/entry.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    struct frame frame = { data[0], { .next = data + 2, .left = size - 2 } };
    struct file_report report = { 0 };
    if (file_report_decode(&frame, data[1] % FILE_VERB_COUNT, &report) < 0 ||
        report.type != FILE_ENTRY)
        return 0;
    auto_json json_t *json = entry_to_json(&report.entry);
    auto_pool struct pool pool = { 0 };
    struct file_entry back;
    REQUIRE(json && entry_from_json(json, &pool, &back) == 0);
    REQUIRE(strcmp(back.path, report.entry.path) == 0 && back.type == report.entry.type);
    return 0;
}
