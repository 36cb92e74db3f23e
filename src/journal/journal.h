/* An append-only log in a sandbox's folder, bounded by rotation. One keeper writes it; anybody
 * reads it, at any time, without a lock.
 *
 * A position counts bytes from the very first entry. The files are NAME.POSITION, by where each
 * starts. docs/architecture.md has the layout of an entry. */
#pragma once

#include "rpc/rpc.h"

#define JOURNAL_LOG "log" /* output, and Cloche's own diagnostics */
#define JOURNAL_COMMANDS \
    "commands" /* each command as JSON, when it ends; if detached, before too */
#define JOURNAL_OLDEST UINT64_MAX
enum { JOURNAL_SEGMENTS = 8, JOURNAL_MAX_ENTRY_BYTES = 1 << 20 };

struct journal_entry {
    struct chunk chunk;
    uint64_t command; /* 0 for none */
    bool main;        /* the command is or was the main process */
    uint64_t position;
};

struct journal {
    int dir_fd; /* borrowed */
    const char *name;
    uint64_t segment_bytes;
    int fd;         /* -1 until it is first used */
    uint64_t start; /* of the open segment */
    uint64_t end;
};

struct journal journal_at(int dir_fd, const char *name, uint64_t segment_bytes);
/* An entry that cannot be written whole is not written at all. */
MUST_CHECK int journal_append(struct journal *journal, const struct journal_entry *entry);
/* The position of the next entry. */
uint64_t journal_end(struct journal *journal);
void journal_close(struct journal *journal);

struct journal_reader {
    int dir_fd; /* borrowed */
    const char *name;
    int fd;
    uint64_t start;
    uint64_t position;
    struct buffer window; /* of the open segment, from window_position on */
    uint64_t window_position;
};

/* position may be JOURNAL_OLDEST. Returns -ERANGE if it has been rotated away, and -EINVAL if it
 * is neither the start of an entry nor the end. Close the reader in any case. */
MUST_CHECK int journal_seek(struct journal_reader *reader, int dir_fd, const char *name,
                            uint64_t position);
/* Returns 1 with an entry that is valid until the next call, 0 at the end for now, or -ERANGE if
 * rotation has overtaken the reader. */
MUST_CHECK int journal_read(struct journal_reader *reader, struct journal_entry *out);
void journal_reader_close(struct journal_reader *reader);
#define auto_journal_reader AUTO(journal_reader_close)
