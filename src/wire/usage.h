/* What a sandbox's processes use, as its /proc shows it. */
#pragma once

#include "wire/codec.h"

struct usage {
    uint64_t processes;
    uint64_t cpu_us;
    uint64_t resident_bytes;
    uint64_t read_bytes;
    uint64_t write_bytes;
    uint64_t received_bytes;
    uint64_t sent_bytes;
    /* These are 0 where whoever measures cannot tell. */
    uint64_t cpu_count;
    uint64_t memory_bytes;
    uint64_t memory_limit_bytes;
};

/* Of the pid namespace whose init is init. It may block for as long as a process there likes. */
struct usage usage_of_namespace(pid_t init);
/* Adds the lines of /proc/net/dev, and destroys them. */
void usage_add_interfaces(char *table, struct usage *usage);

void usage_encode(const struct usage *usage, struct buffer *out);
MUST_CHECK int usage_decode(struct reader *reader, struct usage *out);
