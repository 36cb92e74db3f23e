/* What the host image holds besides /usr. Only what is listed here is copied from the machine,
 * and only if everybody may read it. Trusts the machine's /etc. */
#include <glob.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/accounts.h"
#include "base/fd.h"
#include "base/text.h"
#include "image/image.h"

/* Raise this when the lists below change, so that cached layers are built again. */
enum { CONTENTS_VERSION = 2 };
enum { MAX_DEPTH = 12, FIRST_PERSON_ID = 1000, NOBODY_ID = 65534 };
#define MAX_FILE_BYTES (16 * MIB)

/* Nothing that people put credentials in: no gitconfig, pip.conf, npmrc or settings.xml. */
static const char *const copied[] = {
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/ld.so.conf",
    "/etc/ld.so.conf.d",
    "/etc/ld-musl-*",
    "/etc/ssl/certs",
    "/etc/ssl/cert.pem",
    "/etc/ssl/openssl.cnf",
    "/etc/ca-certificates/extracted",
    "/etc/pki/ca-trust/extracted",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/cert.pem",
    "/etc/pki/tls/openssl.cnf",
    "/etc/crypto-policies",
    "/etc/fonts",
    "/etc/localtime",
    "/etc/timezone",
    "/etc/locale.alias",
    "/etc/os-release",
    "/etc/debian_version",
    "/etc/lsb-release",
    "/etc/mime.types",
    "/etc/magic",
    "/etc/protocols",
    "/etc/services",
    "/etc/rpc",
    "/etc/gai.conf",
    "/etc/inputrc",
    "/etc/terminfo",
    "/etc/shells",
    "/etc/login.defs",
    "/etc/manpath.config",
    "/etc/groff",
    "/etc/papersize",
    "/etc/xml",
    "/etc/python3*",
    "/etc/perl/Net",
    "/etc/java*/*.cfg",
    "/etc/java*/*ing.properties",
    "/etc/java*/net.properties",
    "/etc/java*/ps*",
    "/etc/java*/security",
    "/etc/maven/m2.conf",
    "/etc/maven/logging",
    "/etc/R/ldpaths",
    "/etc/R/Makeconf",
    "/etc/R/Renviron",
    "/etc/texmf",
    "/etc/matplotlibrc",
    "/etc/ImageMagick-*",
    "/etc/ghostscript",
    "/etc/vim/vimrc",
    "/etc/xdg/xfce4",
    "/etc/xdg/menus",
    "/var/cache/fontconfig",
};

/* Installing or updating anything that is copied changes one of these. */
static const char *const watched[] = {
    "/",
    "/etc",
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/ssl/certs",
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/fonts/conf.d",
    "/var/cache/fontconfig",
    "/var/lib/dpkg/status",
};

static const struct {
    const char *path;
    mode_t mode;
} folders[] = {
    { "etc", 0755 },       { "etc/pam.d", 0755 }, { "home", 0755 },     { "root", 0700 },
    { "mnt", 0755 },       { "opt", 0755 },       { "srv", 0755 },      { "run", 0755 },
    { "run/lock", 01777 }, { "var", 0755 },       { "var/tmp", 01777 }, { "var/cache", 0755 },
    { "var/lib", 0755 },   { "var/log", 0755 },
};

static const struct {
    const char *path;
    mode_t mode;
    const char *text;
} written[] = {
    { "etc/nsswitch.conf", 0644, "passwd: files\ngroup: files\nhosts: files dns\n" },
    { "etc/profile", 0644, "[ -z \"${PS1-}\" ] || PS1='$USER@$HOSTNAME:$PWD\\$ '\n" },
    { "etc/sudoers", 0440, "root ALL=(ALL:ALL) ALL\nuser ALL=(ALL:ALL) NOPASSWD: ALL\n" },
    /* No account has a password, so only root may become somebody else without sudo. */
    { "etc/pam.d/other", 0644,
      "auth sufficient pam_rootok.so\nauth required pam_deny.so\naccount required pam_permit.so\n"
      "session required pam_permit.so\npassword required pam_deny.so\n" },
    { "etc/pam.d/sudo", 0644,
      "auth required pam_permit.so\naccount required pam_permit.so\n"
      "session required pam_permit.so\n" },
};

static const char *const links[][2] = {
    { "etc/mtab", "../proc/self/mounts" },
    { "var/run", "../run" },
    { "var/lock", "../run/lock" },
};

static uint64_t mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * UINT64_C(0x100000001b3);
    return hash ^ hash >> 29;
}

uint64_t host_contents_fingerprint(void)
{
    uint64_t hash = CONTENTS_VERSION;
    /* A layer is not synced, so one from before a power cut may be damaged. */
    char boot[64] = "";
    BEST_EFFORT(file_read_line(AT_FDCWD, "/proc/sys/kernel/random/boot_id", boot, sizeof(boot)));
    for (const char *next = boot; *next; next++)
        hash = mix(hash, (uint8_t)*next);
    for (size_t i = 0; i < ARRAY_SIZE(watched); i++) {
        struct stat status = { 0 };
        BEST_EFFORT(stat(watched[i], &status));
        hash = mix(mix(hash, (uint64_t)status.st_ctim.tv_sec), (uint64_t)status.st_ctim.tv_nsec);
    }
    return hash;
}

static int copy_link(int layer_fd, const char *path)
{
    char target[PATH_MAX] = "";
    if (readlink(path, target, sizeof(target) - 1) < 0)
        return 0;
    return or_errno(symlinkat(target, layer_fd, path + 1));
}

static int copy_file(int layer_fd, const char *path, const struct stat *status)
{
    auto_buffer struct buffer contents = { 0 };
    if (file_read(AT_FDCWD, path, MAX_FILE_BYTES, &contents) < 0 ||
        (contents.size && memmem(contents.data, contents.size, "PRIVATE KEY-----", 16)))
        return 0;
    int r = file_create(layer_fd, path + 1, status->st_mode & 0755, contents.data, contents.size);
    /* Python and fontconfig check their caches against these times. */
    const struct timespec times[] = { status->st_atim, status->st_mtim };
    return r < 0 ? r : or_errno(utimensat(layer_fd, path + 1, times, 0));
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_DEPTH
static int copy_public(int layer_fd, const char *path, int depth)
{
    struct stat status;
    if (lstat(path, &status) < 0 || !(status.st_mode & S_IROTH) || depth > MAX_DEPTH)
        return 0;
    if (S_ISLNK(status.st_mode))
        return copy_link(layer_fd, path);
    if (S_ISREG(status.st_mode))
        return copy_file(layer_fd, path, &status);
    auto_dir DIR *dir = status.st_mode & S_IXOTH ? dir_list(AT_FDCWD, path) : NULL;
    int r = dir ? dir_make(layer_fd, path + 1, 0755) : 0;
    for (struct dirent *entry = NULL; r == 0 && dir && (entry = dir_next(dir));) {
        char child[PATH_MAX];
        r = text_format(child, sizeof(child), "%s/%s", path, entry->d_name);
        if (r == 0)
            r = copy_public(layer_fd, child, depth + 1);
    }
    return r;
}

/* Makes the folders above path, unless one of them keeps others out, which gives 1. */
static int copy_parents(int layer_fd, char *path)
{
    int r = 0;
    for (char *slash = path; r == 0 && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        struct stat status;
        bool open = stat(path, &status) == 0 && status.st_mode & S_IXOTH;
        r = open ? dir_make(layer_fd, path + 1, 0755) : 1;
        *slash = '/';
    }
    return r;
}

static int copy_matches(int layer_fd, const char *pattern)
{
    glob_t matches = { 0 };
    int r = glob(pattern, GLOB_NOSORT, NULL, &matches) == GLOB_NOSPACE ? -ENOMEM : 0;
    for (size_t i = 0; r >= 0 && i < matches.gl_pathc; i++) {
        r = copy_parents(layer_fd, matches.gl_pathv[i]);
        if (r == 0)
            r = copy_public(layer_fd, matches.gl_pathv[i], 0);
    }
    globfree(&matches);
    return LESSER(r, 0);
}

/* The owners of files in /usr, without the machine's people and without any password. */
static bool is_system_account(const struct account_line *line)
{
    uint64_t id = 0;
    return text_to_u64(line->field[2], NOBODY_ID, &id) == 0 && id > 0 &&
           (id < FIRST_PERSON_ID || id == NOBODY_ID) && !text_equal(line->field[0], "user");
}

static int write_accounts(int layer_fd)
{
    AUTO(accounts_clear) struct accounts host = { 0 };
    AUTO(accounts_clear) struct accounts fresh = { 0 };
    accounts_load(&host);
    struct account_line line;
    buffer_add_text(&fresh.passwd, "root:*:0:0:root:/root:/bin/bash\n");
    buffer_add_text(&fresh.group, "root:*:0:\n");
    for (size_t at = 0; accounts_next_line(&host.passwd, &at, &line);)
        if (is_system_account(&line) && !text_after(line.field[5], "/home/"))
            buffer_add_format(&fresh.passwd, "%s:*:%s:%s::/home/%s:/usr/sbin/nologin\n",
                              line.field[0], line.field[2], line.field[3], line.field[0]);
    for (size_t at = 0; accounts_next_line(&host.group, &at, &line);)
        if (is_system_account(&line))
            buffer_add_format(&fresh.group, "%s:*:%s:\n", line.field[0], line.field[2]);
    buffer_add_text(&fresh.passwd, "user:*:1000:1000::/home/user:/bin/bash\n");
    buffer_add_text(&fresh.group, "user:*:1000:\n");
    if (fresh.passwd.failed || fresh.group.failed)
        return -ENOMEM;
    int r = file_create(layer_fd, "etc/passwd", 0644, fresh.passwd.data, fresh.passwd.size);
    return r < 0 ? r : file_create(layer_fd, "etc/group", 0644, fresh.group.data, fresh.group.size);
}

static int write_system_folder(int layer_fd, const char *name)
{
    char path[32];
    struct stat status;
    if (text_format(path, sizeof(path), "/%s", name) < 0 || lstat(path, &status) < 0)
        return 0;
    return S_ISLNK(status.st_mode) ? copy_link(layer_fd, path) : dir_make(layer_fd, name, 0755);
}

static int write_skeleton(int layer_fd)
{
    int r = 0;
    for (size_t i = 0; r == 0 && i < ARRAY_SIZE(folders); i++) {
        r = dir_make(layer_fd, folders[i].path, 0700);
        if (r == 0)
            r = or_errno(fchmodat(layer_fd, folders[i].path, folders[i].mode, 0));
    }
    for (size_t i = 0; r == 0 && i < ARRAY_SIZE(written); i++)
        r = file_create(layer_fd, written[i].path, written[i].mode, written[i].text,
                        strlen(written[i].text));
    for (size_t i = 0; r == 0 && i < ARRAY_SIZE(links); i++)
        r = or_errno(symlinkat(links[i][1], layer_fd, links[i][0]));
    for (size_t i = 0; r == 0 && host_folders[i]; i++)
        r = write_system_folder(layer_fd, host_folders[i]);
    return r < 0 ? r : write_accounts(layer_fd);
}

int host_contents_write(int layer_fd, struct cloche_error *err)
{
    int r = write_skeleton(layer_fd);
    if (r < 0)
        return error_set(err, r, "write its /etc");
    for (size_t i = 0; i < ARRAY_SIZE(copied); i++) {
        r = copy_matches(layer_fd, copied[i]);
        if (r < 0)
            return error_set(err, r, "copy %s", copied[i]);
    }
    return 0;
}
