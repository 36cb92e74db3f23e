/* Booted machines to start from. One is saved before its guest has been shown any sandbox. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/hash.h"
#include "base/text.h"
#include "keeper/machine.h"
#include "model/home.h"
#include "model/setting.h"

enum { USUAL_TEMPLATES = 8 };

static uint64_t mix_file(uint64_t hash, int dir_fd, const char *path)
{
    struct stat status = { 0 };
    fstatat(dir_fd, path, &status, AT_EMPTY_PATH);
    const int64_t identity[] = { status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec };
    return hash_bytes(hash, identity, sizeof(identity));
}

/* The guest has timed the host's CPU, which may be another after a reboot. */
static uint64_t fingerprint(const struct machine *machine, const int files[MACHINE_FILE_COUNT])
{
    char boot[64] = "";
    BEST_EFFORT(file_read_line(AT_FDCWD, "/proc/sys/kernel/random/boot_id", boot, sizeof(boot)));
    uint64_t hash = hash_bytes(0, &machine->shape, sizeof(machine->shape));
    hash = mix_file(hash_bytes(hash, boot, strlen(boot)), AT_FDCWD, machine->qemu);
    return mix_file(mix_file(hash, files[MACHINE_AGENT], ""), files[MACHINE_INIT], "");
}

static int open_template(const struct template *template)
{
    int fd = openat(template->folder_fd, template->name, O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        futimens(fd, NULL);
    return fd;
}

int template_open(const struct machine *machine, int kernel_folder_fd,
                  int files[MACHINE_FILE_COUNT], struct template *out, struct cloche_error *err)
{
    *out = (struct template){ .folder_fd = -1, .most = USUAL_TEMPLATES };
    int r = setting_read("CLOCHE_VM_TEMPLATES", &out->most, err);
    if (r < 0 || out->most == 0)
        return r;
    snprintf(out->name, sizeof(out->name), "%016" PRIx64, fingerprint(machine, files));
    out->folder_fd = dir_open(kernel_folder_fd, KERNEL_TEMPLATES);
    files[MACHINE_MEMORY] = open_template(out);
    /* Whoever is booting meanwhile may be making this very one. */
    if (files[MACHINE_MEMORY] < 0 && flock(out->folder_fd, LOCK_EX) == 0)
        files[MACHINE_MEMORY] = open_template(out);
    if (files[MACHINE_MEMORY] < 0)
        files[MACHINE_DRAFT] = openat(out->folder_fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0400);
    else
        flock(out->folder_fd, LOCK_UN);
    return 0;
}

/* Returns whether it has removed one. */
static bool evict_oldest(const struct template *template)
{
    auto_dir DIR *dir = dir_list(template->folder_fd, ".");
    char oldest[NAME_MAX + 1] = "";
    int64_t oldest_ns = INT64_MAX;
    int64_t count = 0;
    struct stat status;
    for (struct dirent *entry = NULL; dir && (entry = dir_next(dir)); count++) {
        int64_t used_ns = fstatat(dirfd(dir), entry->d_name, &status, 0) < 0
                              ? 0
                              : status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec;
        if (used_ns < oldest_ns)
            snprintf(oldest, sizeof(oldest), "%s", entry->d_name);
        oldest_ns = LESSER(oldest_ns, used_ns);
    }
    return count > template->most && unlinkat(template->folder_fd, oldest, 0) == 0;
}

void template_close(struct template *template, const int files[MACHINE_FILE_COUNT], int outcome)
{
    int draft_fd = files[MACHINE_DRAFT];
    /* Its name changes with a reboot, so it need not be synced. */
    if (outcome == 0 && draft_fd >= 0 &&
        linkat(AT_FDCWD, fd_path(draft_fd, "").text, template->folder_fd, template->name,
               AT_SYMLINK_FOLLOW) == 0)
        while (evict_oldest(template))
            continue;
    if (outcome < 0 && outcome != -ECANCELED && files[MACHINE_MEMORY] >= 0)
        unlinkat(template->folder_fd, template->name, 0);
    close_fd(&template->folder_fd);
}
