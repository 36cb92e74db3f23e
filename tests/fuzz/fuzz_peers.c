/* The smaller parsers, of which the first byte chooses one: Connect's frames, a guest's usage, a
 * journal that a crash has torn, and key chords, globs and numbers. */
#include <stdio.h>

#include "base/fd.h"
#include "base/text.h"
#include "files/files.h"
#include "fuzz.h"
#include "journal/journal.h"
#include "model/address.h"
#include "model/units.h"
#include "pilot/keys.h"
#include "server/e2b/internal.h"
#include "wire/usage.h"

static void connect_frames(const uint8_t *data, size_t size)
{
    struct server server = { .max_body_bytes = 1024 };
    struct visit visit = { .server = &server };
    struct span left = { data, size };
    struct cloche_error error;
    for (json_t *message = NULL; rpc_take(&visit, &left, &message, &error) > 0;)
        json_decref(take_ptr(&message));
    REQUIRE(left.data + left.size == data + size);
}

static void usage(const uint8_t *data, size_t size)
{
    struct usage measured = { 0 };
    BEST_EFFORT(usage_decode(&(struct reader){ .next = data, .left = size }, &measured));
    auto_free char *table = strndup((const char *)data, size);
    usage_add_interfaces(table, &measured);
}

static void journal(const uint8_t *data, size_t size)
{
    char folder[] = "/dev/shm/cloche-fuzz-XXXXXX";
    const char *const segment = JOURNAL_LOG ".0000000000000000";
    REQUIRE(mkdtemp(folder));
    auto_close int fd = dir_open(AT_FDCWD, folder);
    REQUIRE(file_create(fd, segment, 0600, data, size) == 0);
    auto_journal_reader struct journal_reader reader = { .fd = -1 };
    struct journal_entry entry;
    size_t given = 0;
    if (journal_seek(&reader, fd, JOURNAL_LOG, JOURNAL_OLDEST) == 0)
        while (journal_read(&reader, &entry) > 0)
            given += entry.chunk.size;
    REQUIRE(given <= size && unlinkat(fd, segment, 0) == 0 && rmdir(folder) == 0);
}

static void words(const uint8_t *data, size_t size)
{
    auto_free char *text = strndup((const char *)data, size);
    struct cloche_error error;
    struct chord chord;
    for (const char *next = text, *last = text; *next && chord_parse(&next, &chord, &error) == 0;
         last = next)
        REQUIRE(next > last);
    int64_t thousandths = 0;
    int signal = 0;
    struct address address;
    REQUIRE(decimal_parse(text, &thousandths) < 0 || thousandths >= 0);
    REQUIRE(signal_parse(text, &signal) < 0 || (signal >= 0 && signal <= 64));
    BEST_EFFORT(address_parse(text, &address));
    char *path = strchr(text, '\n');
    if (path) {
        *path = '\0';
        glob_matches(text, path + 1);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const parsers[])(const uint8_t *, size_t) = { connect_frames, usage, journal,
                                                                words };
    if (size > 0)
        parsers[data[0] % ARRAY_SIZE(parsers)](data + 1, size - 1);
    return 0;
}
