/* An append-only log. Its end may be torn by a crash; the rest is the keeper's own writing. */
#include "journal/journal.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/text.h"

enum { HEADER_BYTES = 36, MAIN_FLAG = 1 << 8, READ_AHEAD_BYTES = 32 << 10 };
/* With the position, this tells the start of an entry from any other place. */
#define SEAL UINT32_C(0xc10c4e01)
#define NONE UINT64_MAX

struct segment_name {
    char text[48];
};

static struct segment_name segment_name(const char *name, uint64_t start)
{
    struct segment_name result;
    snprintf(result.text, sizeof(result.text), "%s.%016" PRIx64, name, start);
    return result;
}

/* Where segments start, around a position. */
struct survey {
    uint64_t oldest;
    uint64_t holding; /* the last that starts at or before it */
    uint64_t after;
    size_t count;
};

static struct survey survey(int dir_fd, const char *name, uint64_t position)
{
    struct survey found = { NONE, NONE, NONE, 0 };
    auto_dir DIR *dir = dir_list(dir_fd, ".");
    for (struct dirent *entry = NULL; dir && (entry = dir_next(dir));) {
        const char *rest = text_after(entry->d_name, name);
        if (!rest || *rest != '.')
            continue;
        uint64_t start = strtoull(rest + 1, NULL, 16);
        found.count++;
        found.oldest = LESSER(found.oldest, start);
        if (start > position)
            found.after = LESSER(found.after, start);
        else if (found.holding == NONE || start > found.holding)
            found.holding = start;
    }
    return found;
}

static int open_segment(struct journal_reader *reader, uint64_t start)
{
    close_fd(&reader->fd);
    reader->fd =
        openat(reader->dir_fd, segment_name(reader->name, start).text, O_RDONLY | O_CLOEXEC);
    reader->start = reader->position = start;
    reader->window.size = 0;
    return reader->fd >= 0 ? 0 : errno == ENOENT ? -ERANGE : negative(-errno);
}

/* The next size bytes, or NULL if they have not all been written. */
static const uint8_t *look(struct journal_reader *reader, size_t size)
{
    struct buffer *window = &reader->window;
    if (reader->position < reader->window_position ||
        reader->position + size > reader->window_position + window->size) {
        window->size = 0;
        reader->window_position = reader->position;
        uint8_t *room = buffer_reserve(window, size + READ_AHEAD_BYTES);
        ssize_t got = room ? pread(reader->fd, room, size + READ_AHEAD_BYTES,
                                   (off_t)(reader->position - reader->start))
                           : 0;
        window->size = got < (ssize_t)size ? 0 : (size_t)got;
    }
    return window->size ? window->data + (reader->position - reader->window_position) : NULL;
}

static bool read_here(struct journal_reader *reader, struct journal_entry *out)
{
    struct reader header = { .next = reader->fd < 0 ? NULL : look(reader, HEADER_BYTES),
                             .left = HEADER_BYTES };
    if (!header.next)
        return false;
    bool sealed = read_u32(&header) == (SEAL ^ (uint32_t)reader->position);
    out->chunk.size = read_below(&header, JOURNAL_MAX_ENTRY_BYTES + 1);
    uint32_t kind = read_u32(&header);
    out->chunk.source = kind & 0xff;
    out->main = kind & MAIN_FLAG;
    out->chunk.time_us = (int64_t)read_u64(&header);
    out->command = read_u64(&header);
    out->chunk.offset = read_u64(&header);
    out->position = reader->position;
    const uint8_t *whole = sealed && read_end(&header) == 0 && out->chunk.source < SOURCE_COUNT
                               ? look(reader, HEADER_BYTES + out->chunk.size)
                               : NULL;
    if (!whole) {
        reader->window.size = 0; /* the writer may yet replace it */
        return false;
    }
    out->chunk.data = whole + HEADER_BYTES;
    reader->position += HEADER_BYTES + out->chunk.size;
    return true;
}

int journal_read(struct journal_reader *reader, struct journal_entry *out)
{
    while (!read_here(reader, out)) {
        struct survey found = survey(reader->dir_fd, reader->name, reader->start);
        uint64_t next = reader->fd < 0 ? found.oldest : found.after;
        if (next == NONE)
            return 0;
        /* The segment is complete now, but may have grown since it was last read. */
        if (read_here(reader, out))
            break;
        if (found.holding == NONE && next > reader->position)
            return -ERANGE;
        int r = open_segment(reader, next);
        if (r < 0)
            return r;
    }
    return 1;
}

int journal_seek(struct journal_reader *reader, int dir_fd, const char *name, uint64_t position)
{
    *reader = (struct journal_reader){ .dir_fd = dir_fd, .name = name, .fd = -1 };
    struct survey found = survey(dir_fd, name, position);
    if (found.count == 0)
        return position == JOURNAL_OLDEST || position == 0 ? 0 : -EINVAL;
    if (position == JOURNAL_OLDEST) {
        int r = 0;
        while ((r = open_segment(reader, found.oldest)) == -ERANGE &&
               (found = survey(dir_fd, name, 0)).count > 0)
            continue;
        return r;
    }
    int r = found.holding == NONE ? -ERANGE : open_segment(reader, found.holding);
    if (r < 0)
        return r;
    struct stat status;
    struct journal_entry entry;
    reader->position = position;
    bool valid =
        fstat(reader->fd, &status) == 0 &&
        (position == reader->start + (uint64_t)status.st_size || read_here(reader, &entry));
    reader->position = position;
    return valid ? 0 : -EINVAL;
}

void journal_reader_close(struct journal_reader *reader)
{
    if (reader->name)
        close_fd(&reader->fd);
    buffer_clear(&reader->window);
}

struct journal journal_at(int dir_fd, const char *name, uint64_t segment_bytes)
{
    return (struct journal){ dir_fd, name, segment_bytes, .fd = -1 };
}

static int begin_segment(struct journal *journal, uint64_t start)
{
    int fd = openat(journal->dir_fd, segment_name(journal->name, start).text,
                    O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    close_fd(&journal->fd);
    journal->fd = fd;
    journal->start = start;
    return 0;
}

/* Carries on after the last whole entry. */
static int resume(struct journal *journal)
{
    auto_journal_reader struct journal_reader reader = { journal->dir_fd, journal->name, .fd = -1 };
    uint64_t newest = survey(journal->dir_fd, journal->name, NONE).holding;
    int r = newest == NONE ? 0 : open_segment(&reader, newest);
    for (struct journal_entry entry; r == 0 && read_here(&reader, &entry);)
        continue;
    journal->end = reader.position;
    if (r == 0)
        r = begin_segment(journal, reader.start);
    return r < 0 || newest == NONE
               ? r
               : or_errno(ftruncate(journal->fd, (off_t)(journal->end - journal->start)));
}

static int rotate(struct journal *journal)
{
    int r = begin_segment(journal, journal->end);
    struct survey found = survey(journal->dir_fd, journal->name, 0);
    if (found.count > JOURNAL_SEGMENTS)
        unlinkat(journal->dir_fd, segment_name(journal->name, found.oldest).text, 0);
    return r;
}

int journal_append(struct journal *journal, const struct journal_entry *entry)
{
    const struct chunk *chunk = &entry->chunk;
    int r = chunk->size > JOURNAL_MAX_ENTRY_BYTES ? -E2BIG : journal->fd < 0 ? resume(journal) : 0;
    if (r == 0 && journal->end - journal->start >= journal->segment_bytes)
        r = rotate(journal);
    auto_buffer struct buffer header = { 0 };
    put_u32(&header, SEAL ^ (uint32_t)journal->end);
    put_u32(&header, (uint32_t)chunk->size);
    put_u32(&header, chunk->source | (entry->main ? MAIN_FLAG : 0));
    put_u64(&header, (uint64_t)chunk->time_us);
    put_u64(&header, entry->command);
    put_u64(&header, chunk->offset);
    if (r < 0 || header.failed)
        return r < 0 ? r : -ENOMEM;
    const struct iovec parts[] = { { header.data, header.size },
                                   { (void *)chunk->data, chunk->size } };
    if (writev(journal->fd, parts, ARRAY_SIZE(parts)) != (ssize_t)(header.size + chunk->size)) {
        BEST_EFFORT(ftruncate(journal->fd, (off_t)(journal->end - journal->start)));
        return -ENOSPC;
    }
    journal->end += header.size + chunk->size;
    return 0;
}

uint64_t journal_end(struct journal *journal)
{
    if (journal->fd < 0)
        BEST_EFFORT(resume(journal));
    return journal->end;
}

void journal_close(struct journal *journal)
{
    close_fd(&journal->fd);
    journal->dir_fd = -1;
}
