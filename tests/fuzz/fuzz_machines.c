/* What a guest or a remote machine sends: FUSE requests, the lanes' frames, and a shell's marks. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/tree.h"
#include "fuzz.h"
#include "mux/mux.h"
#include "share/share.h"
#include "shell/scanner.h"

enum { OPCODES = 48, NODES = 8, ROOM = 256 };

/* Each request is an opcode, a node, a length and a body. None may reach the folder above. */
static void serve_files(struct reader input)
{
    char top[] = "/dev/shm/cloche-fuzz-XXXXXX";
    auto_close int top_fd = mkdtemp(top) ? dir_open(AT_FDCWD, top) : -1;
    struct stat before;
    struct stat after;
    struct share share;
    REQUIRE(dir_make(top_fd, "root", 0700) == 0 && symlinkat("..", top_fd, "root/u") == 0);
    REQUIRE(fstat(top_fd, &before) == 0 && nodes_begin(&share, dir_open(top_fd, "root")) == 0);
    while (input.left > 3) {
        uint8_t message[sizeof(struct fuse_in_header) + ROOM] = { 0 };
        struct fuse_in_header header = { .unique = 1, .uid = getuid(), .gid = getgid() };
        header.opcode = read_u8(&input) % OPCODES;
        header.nodeid = read_u8(&input) % NODES;
        size_t size = read_u8(&input);
        size = LESSER(size, input.left);
        memcpy(message, &header, sizeof(header));
        memcpy(message + sizeof(header), read_bytes(&input, size), size);
        auto_buffer struct buffer answer = { 0 };
        /* That one would only fill the machine's memory. */
        REQUIRE(header.opcode == FUSE_FALLOCATE ||
                share_answer(&share, message, sizeof(header) + size, &answer) == 0);
    }
    nodes_clear(&share);
    REQUIRE(fstat(top_fd, &after) == 0 &&
            !memcmp(&before.st_ctim, &after.st_ctim, sizeof(after.st_ctim)));
    /* What it has made may be closed to its own owner. */
    REQUIRE(tree_remove(AT_FDCWD, top) == 0 || geteuid() != 0);
}

static int ignore_frame(struct mux *mux, struct frame *frame)
{
    (void)mux;
    (void)frame;
    return 0;
}

static void carry_lanes(struct reader input)
{
    struct loop loop;
    struct mux mux;
    int port[2];
    int others[3];
    REQUIRE(loop_open(&loop) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, port) == 0);
    mux_open(&mux, &loop, channel_take(port[0], 0), ROOM);
    mux.on_frame = ignore_frame;
    for (uint32_t i = 0; i < ARRAY_SIZE(others); i++) {
        int pair[2];
        REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0 &&
                lane_add(&mux, i + 1, pair[0], i));
        others[i] = pair[1];
    }
    mux_hold(&mux, false);
    REQUIRE(write_all(port[1], input.next, input.left) == 0 && shutdown(port[1], SHUT_WR) == 0);
    while (!mux.failure)
        loop_run_once(&loop);
    for (struct lane *lane = LIST_FIRST(&mux.lanes), *next = NULL; lane; lane = next) {
        next = LIST_NEXT(lane, link);
        lane_drop(lane);
    }
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        close(others[i]);
    channel_close(&mux.port);
    close(port[1]);
    close(loop.epoll_fd);
}

static void scan_in_pieces(struct reader input, size_t piece, struct buffer *out)
{
    struct scanner scanner;
    scanner_begin(&scanner, "n");
    while (input.left > 0) {
        size_t size = LESSER(piece, input.left);
        buffer_add(&scanner.in, read_bytes(&input, size), size);
        for (struct token token; scanner_next(&scanner, &token);) {
            buffer_add(out, token.data, token.size);
            if (token.letter)
                buffer_add_format(out, "<%c%s>", token.letter, token.line);
        }
    }
    buffer_clear(&scanner.in);
}

static void scan_marks(struct reader input)
{
    auto_buffer struct buffer whole = { 0 };
    auto_buffer struct buffer bytewise = { 0 };
    scan_in_pieces(input, SIZE_MAX, &whole);
    scan_in_pieces(input, 1, &bytewise);
    REQUIRE(whole.size == bytewise.size &&
            (!whole.size || !memcmp(whole.data, bytewise.data, whole.size)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const targets[])(struct reader input) = { serve_files, carry_lanes, scan_marks };
    if (size > 0 && size <= 4 * KIB)
        targets[data[0] % ARRAY_SIZE(targets)]((struct reader){ data + 1, size - 1 });
    return 0;
}
