/* Passing descriptors over a unix socket, with one byte that says what they are for. */
#pragma once

#include "base/cleanup.h"

enum { MAX_PASSED_FDS = 2 };

/* Never blocks. */
MUST_CHECK int rights_send(int socket_fd, uint8_t tag, const int *fds, size_t count);

/* Blocks if the socket does. Fills unused places with -1. Returns -EPIPE once the peer has left.
 * Only for a peer that is trusted: descriptors flow towards a sandbox, never out of one. */
MUST_CHECK int rights_receive(int socket_fd, uint8_t *tag, int fds[MAX_PASSED_FDS]);
