/* A command's stdin, stdout and stderr, as pipes or a terminal, relayed to and from the host. */
#pragma once

#include <poll.h>

#include "wire/guest.h"

struct relay {
    struct channel *stream;
    bool terminal;
    int source_fd; /* the host's stream of input, or -1 */
    int input_fd;
    struct buffer input;
    bool mid_line; /* the last input did not end one */
    int output_fds[2];
    size_t owed[2]; /* what the command wrote before it exited, and the host has yet to get */
    uint8_t *scratch;
    size_t read_size;
};

enum { RELAY_POLL_COUNT = 4 };

/* Sets stdio to the command's ends. Call relay_release() once the command has them. */
MUST_CHECK int relay_open(struct relay *relay, const struct guest_exec *exec, int stdio[3],
                          struct cloche_error *err);
void relay_release(const struct relay *relay, int stdio[3]);
void relay_resize(const struct relay *relay, uint32_t rows, uint32_t columns);

void relay_want(const struct relay *relay, struct pollfd fds[RELAY_POLL_COUNT]);
void relay_move(struct relay *relay, const struct pollfd fds[RELAY_POLL_COUNT]);

/* Call when the command has exited. A terminal is hung up once its output has been passed on. */
void relay_count_owed(struct relay *relay);
/* Passes on what is owed as far as the stream takes it, and returns whether that was all. */
bool relay_settle(struct relay *relay);
bool relay_is_open(const struct relay *relay);
