/* The operation "logs", over any log that is a run of entries. */
#pragma once

#include "journal/journal.h"
#include "provider/stream.h"

enum log_news { LOG_NOT_YET, LOG_LOOK_AGAIN, LOG_OVER };

struct log_source {
    /* These two return what journal_seek() and journal_read() would. */
    int (*seek)(struct log_source *source, uint64_t position);
    int (*read)(struct log_source *source, struct journal_entry *out);
    /* Asked at the end of the log. After LOG_NOT_YET, wait_fd becomes readable. */
    enum log_news (*await)(struct log_source *source);
    void (*close)(struct log_source *source);
    uint64_t position; /* of the next entry */
    int wait_fd;
};

/* Takes over source, even if it fails. */
MUST_CHECK int log_stream_take(struct log_source *source, const json_t *args, struct stream **out,
                               struct cloche_error *err);
