/* The progress of a pull, as bars on a terminal. */
#include <stdio.h>

#include "base/text.h"
#include "cli/cli.h"
#include "model/reference.h"
#include "model/units.h"

enum { BAR_WIDTH = 24, MAX_BARS = 8 };

static void add_bar(struct buffer *out, const char *title, int64_t done, int64_t size,
                    const char *state)
{
    int filled =
        size > 0 ? (int)((double)LESSER(done, size) / (double)size * BAR_WIDTH) : BAR_WIDTH;
    buffer_add_format(out, "  %-12.12s [%-*.*s] %9s of %-9s %s\033[K\n", title, BAR_WIDTH, filled,
                      "========================", size_format((uint64_t)done).text,
                      size_format((uint64_t)size).text, state);
}

/* Drawn over the last, without wrapping, so that the lines can be counted. */
void progress_draw(void *context, const json_t *progress)
{
    struct cli *cli = context;
    auto_buffer struct buffer out = { 0 };
    if (cli->progress_lines)
        buffer_add_format(&out, "\033[%dA", cli->progress_lines);
    buffer_add_format(&out, "\033[?7lcloche: pulling %s\033[K\n", get_text(progress, "image"));
    int bars = 0;
    size_t finished = 0;
    int64_t done = 0;
    int64_t size = 0;
    size_t i = 0;
    json_t *layer = NULL;
    json_array_foreach(get_member(progress, "layers"), i, layer) {
        bool over = text_equal(get_text(layer, "state"), "done");
        finished += over;
        done += get_integer(layer, "done_bytes", 0);
        size += get_integer(layer, "size_bytes", 0);
        if (!over && bars < MAX_BARS) {
            add_bar(&out, digest_hex(get_text(layer, "digest")),
                    get_integer(layer, "done_bytes", 0), get_integer(layer, "size_bytes", 0),
                    get_text(layer, "state"));
            bars++;
        }
    }
    char count[48];
    snprintf(count, sizeof(count), "%zu of %zu layers", finished, i);
    add_bar(&out, "in all", done, size, count);
    buffer_add_text(&out, "\033[J\033[?7h");
    cli->progress_lines = bars + 2;
    fwrite(out.data, 1, out.size, stderr);
}
