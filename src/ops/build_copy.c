/* The step that copies files from an archive. The archive is hostile, so it goes into the step's
 * sandbox as it is, and that sandbox's own tar unpacks it. */
#include "base/fd.h"
#include "base/text.h"
#include "ops/builder.h"

#define STAGE "/.cloche-copy"
#define MAX_UNPACKED_BYTES "8589934592"

/* A folder's contents are merged into the target. A glob stands for the folder that it starts in,
 * since the archive holds only what it matched. */
static const char copy_script[] =
    "set -e\n"
    "source=" STAGE "/root/$2 folder=" STAGE "/root/$3 target=$4 owner=$5 mode=$6\n"
    "make_folder() {\n"
    "    [ ! -d \"$1/\" ] || return 0\n"
    "    make_folder \"${1%/*}\"\n"
    "    [ -d \"$1\" ] || { mkdir \"$1\"; chown \"$owner\" \"$1\"; }\n"
    "}\n"
    "mkdir " STAGE "/root\n"
    "$1 <" STAGE "/archive | head -c " MAX_UNPACKED_BYTES " | tar -xof - -C " STAGE "/root\n"
    "[ -e \"$source\" ] || [ -L \"$source\" ] || source=$folder\n"
    "[ -e \"$source\" ] || [ -L \"$source\" ] || { echo \"the archive has no $2\"; exit 1; }\n"
    "chown -hR \"$owner\" \"$source\"\n"
    "[ -z \"$mode\" ] || [ -L \"$source\" ] || chmod -R \"$mode\" \"$source\"\n"
    "if [ -d \"$source\" ] && [ ! -L \"$source\" ]; then\n"
    "    make_folder \"$target\"\n"
    "    for each in \"$source\"/* \"$source\"/.[!.]* \"$source\"/..?*; do\n"
    "        if [ -e \"$each\" ] || [ -L \"$each\" ]; then cp -af \"$each\" \"$target/\"; fi\n"
    "    done\n"
    "else\n"
    "    make_folder \"${target%/*}\"\n"
    "    mv -f \"$source\" \"$target\"\n"
    "fi\n"
    "rm -rf " STAGE "\n";

static int send_archive(struct builder *self, int fd, struct cloche_error *err)
{
    auto_stream struct stream *stream = NULL;
    auto_json json_t *result = NULL;
    int r = builder_open(
        self, "file.write",
        json_pack("{s:s,s:s,s:b}", "path", STAGE "/archive", "user", "0", "parents", true), &stream,
        err);
    uint8_t block[64 << 10];
    for (ssize_t got = 0; r == 0 && (got = read_some(fd, block, sizeof(block))) != 0;)
        r = got < 0 ? error_set(err, (int)got, "read the archive")
                    : stream_write_all(stream, block, (size_t)got, self->call.cancel_fd, err);
    return r < 0 ? r : stream_conclude(stream, self->call.cancel_fd, &result, err);
}

static bool is_gzipped(int fd)
{
    uint8_t magic[2];
    return pread(fd, magic, sizeof(magic), 0) == sizeof(magic) && magic[0] == 0x1f &&
           magic[1] == 0x8b;
}

/* All of a path that is no glob. */
static size_t plain_length(const char *source)
{
    size_t length = strcspn(source, "*?[{");
    while (source[length] && length > 0 && source[length] != '/')
        length--;
    return length;
}

static int copy(struct builder *self, const json_t *step, struct cloche_error *err)
{
    const char *user = get_text(step, "user");
    const char *source = get_text(step, "source");
    const char *target = get_text(step, "target");
    auto_json json_t *own = NULL;
    auto_json json_t *owner = NULL;
    auto_close int fd = build_archive_open(&self->call, get_text(step, "archive"), err);
    if (fd < 0 || step_find_account(self, NULL, &own, err) < 0 ||
        step_find_account(self, user, &owner, err) < 0 || send_archive(self, fd, err) < 0)
        return negative(err->code);
    const char *workdir = get_text(self->context, "workdir");
    const char *start = *target == '/' ? "" : workdir ? workdir : get_text(own, "home");
    auto_json json_t *command = json_pack(
        "{s:[s,s,s,s,s,s,s%,o,o,o],s:s,s:s}", "argv", "/bin/sh", "-c", copy_script, "copy",
        is_gzipped(fd) ? "gzip -dc" : "cat", source, source, plain_length(source),
        json_sprintf("%s%s%s", start, *target == '/' ? "" : "/", target),
        user && strchr(user, ':')
            ? json_string(user)
            : json_sprintf("%lld:%lld", (long long)get_integer(owner, "uid", 0),
                           (long long)get_integer(owner, "gid", 0)),
        get_member(step, "mode") ? json_sprintf("%o", (unsigned)get_integer(step, "mode", 0))
                                 : json_string(""),
        "user", "0", "cwd", "/");
    return step_execute(self, command, err);
}

int step_copy(struct builder *self, const json_t *step, struct cloche_error *err)
{
    int r = copy(self, step, err);
    return r < 0 ? error_wrap(err, r, "failed to copy '%.200s'", get_text(step, "source")) : 0;
}
