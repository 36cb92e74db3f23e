/* What a sandbox's processes use. They are hostile. */
#include "wire/usage.h"

#include <stdio.h>
#include <string.h>

#include "base/fd.h"

/* Of /proc/PID/stat, counted from the one after the name; and of a line of /proc/net/dev. */
enum { STAT_PARENT = 1, STAT_FIRST_TIME = 11, STAT_LAST_TIME = 14, STAT_RESIDENT = 21 };
enum { NET_RECEIVED = 0, NET_SENT = 8 };
enum { FIGURE_COUNT = sizeof(struct usage) / sizeof(uint64_t) };

static void read_numbers(const char *text, uint64_t *out, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        text += strspn(text, " ");
        out[i] = strtoull(text, NULL, 10);
        text += strcspn(text, " ");
    }
}

/* A process's times and bytes include those of the children that it has reaped. */
static void add_process(int process_fd, struct usage *usage)
{
    char line[1024];
    uint64_t fields[STAT_RESIDENT + 1];
    if (file_read_line(process_fd, "stat", line, sizeof(line)) < 0 || !strrchr(line, ')'))
        return;
    read_numbers(strrchr(line, ')') + 1, fields, ARRAY_SIZE(fields));
    for (size_t i = STAT_FIRST_TIME; i <= STAT_LAST_TIME; i++)
        usage->cpu_us += fields[i] * 1000000 / (uint64_t)sysconf(_SC_CLK_TCK);
    if (fields[STAT_PARENT] > 1) { /* neither init nor a worker */
        usage->processes++;
        usage->resident_bytes += fields[STAT_RESIDENT] * (uint64_t)getpagesize();
    }
    uint64_t bytes = 0;
    if (file_read_number(process_fd, "io", "read_bytes:", &bytes) == 0)
        usage->read_bytes += bytes;
    if (file_read_number(process_fd, "io", "write_bytes:", &bytes) == 0)
        usage->write_bytes += bytes;
}

void usage_add_interfaces(char *table, struct usage *usage)
{
    for (char *line = NULL; (line = strsep(&table, "\n"));) {
        uint64_t fields[NET_SENT + 1];
        read_numbers(strchr(line, ':') ? strchr(line, ':') + 1 : "", fields, ARRAY_SIZE(fields));
        usage->received_bytes += fields[NET_RECEIVED];
        usage->sent_bytes += fields[NET_SENT];
    }
}

struct usage usage_of_namespace(pid_t init)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/root/proc", init);
    struct usage usage = { 0 };
    auto_dir DIR *proc = dir_list(AT_FDCWD, path);
    for (struct dirent *entry = NULL; proc && (entry = dir_next(proc));) {
        auto_close int fd =
            strchr("123456789", entry->d_name[0]) ? dir_open(dirfd(proc), entry->d_name) : -1;
        if (fd >= 0)
            add_process(fd, &usage);
    }
    auto_buffer struct buffer table = { 0 };
    if (proc && file_read(dirfd(proc), "1/net/dev", MIB, &table) == 0)
        usage_add_interfaces(buffer_text(&table), &usage);
    return usage;
}

void usage_encode(const struct usage *usage, struct buffer *out)
{
    uint64_t figures[FIGURE_COUNT];
    memcpy(figures, usage, sizeof(figures));
    for (size_t i = 0; i < FIGURE_COUNT; i++)
        put_u64(out, figures[i]);
}

int usage_decode(struct reader *reader, struct usage *out)
{
    uint64_t figures[FIGURE_COUNT];
    for (size_t i = 0; i < FIGURE_COUNT; i++)
        figures[i] = read_u64(reader) & INT64_MAX;
    memcpy(out, figures, sizeof(figures));
    return read_end(reader);
}
