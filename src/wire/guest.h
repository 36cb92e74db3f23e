/* What the host and init say to each other.
 *
 * The control socket carries one SETUP frame and its answer, and after that only single bytes
 * from the host (enum guest_order). Each operation has a stream of its own.
 *
 * Streams are sockets, and init relays between them and a command's pipes. The host must never
 * hold such a pipe: splice() can keep one locked for good, and with it whoever touches it. */
#pragma once

#include "base/error.h"
#include "wire/channel.h"

/* The descriptors that init is started with. */
enum {
    GUEST_FD_CONTROL = 3,
    GUEST_FD_CGROUP = 4,     /* the v2 cgroup that commands start in, if there is one */
    GUEST_FD_FIRST_JOIN = 5, /* files that a command writes "0" to, to come under the limits */
    GUEST_MAX_JOINS = 6,
};

enum guest_order {
    ORDER_COMMAND = 1,   /* with a stream, and one of bare bytes if the command has a stdin */
    ORDER_FILES = 3,     /* with a stream; see wire/files.h */
    ORDER_TERMINATE = 2, /* send SIGTERM to every process, and exit when they have gone */

    /* For the programs that stand in for init. Those that can fail answer on their stream with
     * READY or FAILED. A number follows its order, as 32 bits. */
    ORDER_MEASURE = 4, /* with a stream, for one USAGE frame */

    /* cloche-vm */
    ORDER_BOOT = 5,      /* with a stream; see wire/machine.h */
    ORDER_LULL = 6,      /* with a stream: put the guest to sleep */
    ORDER_SAVE = 7,      /* with a stream and a file: that, and save its memory */
    ORDER_SHELVE = 8,    /* with a stream and that file: free its memory too */
    ORDER_WAKE = 9,      /* with a stream */
    ORDER_ADOPT = 10,    /* as COMMAND, for the one whose pid follows, in memory that is restored */
    ORDER_TCP_PORT = 11, /* with a stream, and then the port */
    ORDER_UDP_PORT = 12,
    /* cloche-shell */
    ORDER_MAIN = 13,  /* as COMMAND, for one that must outlast the transport */
    ORDER_CHECK = 14, /* with a stream: answer, and exit if the machine has gone */
    ORDER_KILL = 15,  /* as TERMINATE, with SIGKILL */
};

enum guest_frame {
    GUEST_SETUP = 1,
    GUEST_EXEC = 2,
    GUEST_SIGNAL = 3, /* u32 signal, u32 enum signal_target */
    GUEST_RESIZE = 4, /* u32 rows, u32 columns */

    /* From init. */
    GUEST_READY = 64,
    GUEST_FAILED = 65,
    GUEST_STARTED = 66,
    GUEST_EXITED = 67, /* after all that the command wrote; its descendants may write more */
    GUEST_OUTPUT = 68,

    /* From its stand-ins, which also send FAILED on the control socket as their last words. */
    GUEST_LIMITED = 69, /* before EXITED, if the guest's own limits struck */
    GUEST_USAGE = 70,   /* see wire/usage.h */
};

enum signal_target {
    TARGET_PROCESS,
    TARGET_GROUP, /* the command's process group, or the foreground group of its terminal */
    TARGET_TREE,  /* SIGKILL for every descendant; EXITED then means that all have gone */
};

enum {
    GUEST_MAX_REQUEST_BYTES = 4 << 20,
    GUEST_MAX_OUTPUT_BYTES = 256 << 10,
    GUEST_MAX_REPORT_BYTES = GUEST_MAX_OUTPUT_BYTES + 1,
    GUEST_RLIMIT_COUNT = 16,
};

struct guest_setup {
    uint64_t capabilities;     /* all that a command may ever hold */
    uint64_t own_capabilities; /* init's */
    bool no_new_privileges;
    bool single_id;    /* only init's own user and group exist */
    bool add_accounts; /* list a user that is given by number in /etc/passwd */
    bool has_cgroup;   /* then the one join file is its cgroup.procs */
    uint32_t join_count;
    const char *user;    /* who owns workdir, if it must be made */
    const char *workdir; /* "" if it is known to exist */
    bool add_user;
    bool sudo;
};

struct guest_rlimit {
    bool set;
    uint64_t soft;
    uint64_t hard;
};

struct guest_exec {
    char **argv;
    char **env;
    const char *user;
    const char *cwd;
    bool terminal;
    uint16_t rows;
    uint16_t columns;
    struct guest_rlimit rlimits[GUEST_RLIMIT_COUNT]; /* in the order of rlimit_names */
};

/* Why init could not do something. All but the first are outcomes of a command. */
enum guest_failure {
    FAILURE_OTHER,
    FAILURE_NOT_FOUND,
    FAILURE_NOT_EXECUTABLE,
    FAILURE_BAD_CWD,
    FAILURE_TRANSPORT, /* the way to it broke while it ran */
    FAILURE_COUNT,
};

enum { FULL_DISK = 1, FULL_SHM = 2 };
enum { STRUCK_MEMORY = 1, STRUCK_PROCESSES = 2 };

/* Anything that init says about itself or a command. */
struct guest_report {
    enum guest_frame type;
    uint32_t pid;       /* STARTED */
    uint32_t exit_code; /* EXITED */
    uint32_t signal;
    uint32_t full;   /* FULL_* bits */
    uint32_t struck; /* LIMITED: STRUCK_* bits */
    uint64_t memory_peak_bytes;
    bool is_stderr; /* OUTPUT */
    const uint8_t *data;
    size_t size;
    enum guest_failure failure; /* FAILED */
    struct cloche_error error;
};

/* Where a conversation stands, which decides what init may say next. */
enum guest_phase { PHASE_BOOTING, PHASE_STARTING, PHASE_RUNNING, PHASE_EXITED, PHASE_OVER };

void guest_setup_encode(const struct guest_setup *setup, struct buffer *out);
MUST_CHECK int guest_setup_decode(struct reader *reader, struct guest_setup *out);

void guest_exec_encode(const struct guest_exec *exec, struct buffer *out);
/* The strings point into the frame. Free argv and env. */
MUST_CHECK int guest_exec_decode(struct reader *reader, struct guest_exec *out);

void guest_report_encode(const struct guest_report *report, struct buffer *out);
/* Checks a frame against *phase and advances it. Text in the result is printable. */
MUST_CHECK int guest_report_decode(struct frame *frame, enum guest_phase *phase,
                                   struct guest_report *out);
/* Sends a report and waits until it has left. */
MUST_CHECK int guest_report_send(struct channel *channel, const struct guest_report *report);

/* READY, or if code is negative FAILED with error. */
void guest_answer(int stream_fd, int code, const struct cloche_error *error);
/* Waits for such an answer. what is the request, for when none comes. */
MUST_CHECK int guest_await_answer(struct channel *channel, const char *what, int cancel_fd,
                                  int64_t deadline, struct cloche_error *err);

void guest_error_encode(const struct cloche_error *error, struct buffer *out);
void guest_error_decode(struct reader *reader, struct cloche_error *out);
