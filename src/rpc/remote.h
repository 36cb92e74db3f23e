/* How a stream travels to and from a server, and how cloche-remote is spoken to. The frames are
 * those of rpc.h and these. Servers and clients are upgraded apart, so this may only be added to.
 */
#pragma once

#include "rpc/rpc.h"

#define FRAMES_TYPE "application/vnd.cloche.frames"
/* After that type in Accept: a command's output is wanted in its result. */
#define FRAMES_COLLECT "collect=1"
#define API_PREFIX "/api/v1"
/* Has the result of an operation whose answer is an archive. */
#define RESULT_HEADER "Cloche-Result"

enum remote_frame {
    REMOTE_ALIVE = 7, /* says nothing else */
    REMOTE_INPUT = 8, /* bytes, towards the sandbox; there an ITEM is an entry of a tree */
    REMOTE_END_INPUT = 9,
};

/* A result may have all of a command's output, as text and as base64. */
#define REMOTE_MAX_BYTES (2 * GIB - 1)
enum { REMOTE_MAX_INPUT_BYTES = 256 << 10 };

/* cloche-remote gets a socket for each call over this one, with an archive's descriptor if the call
 * has one. The request's args are {args, cwd, stream, collect}. */
enum { REMOTE_FD_CALLS = 3 };
