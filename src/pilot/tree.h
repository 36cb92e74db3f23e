/* Chromium's accessibility nodes as compact indented text. No I/O. */
#pragma once

#include "model/json.h"

struct tree_frame {
    const json_t *nodes; /* NULL if they could not be had */
    size_t parent;       /* an earlier frame; unused for the first */
    int64_t owner;       /* the node in the parent that holds this frame */
};

struct tree_source {
    const struct tree_frame *frames;
    size_t count;
    /* The number by which a node is referred to, or 0. */
    int64_t (*refer)(void *context, size_t frame, int64_t node);
    void *context;
    const json_t *masked; /* has the name of each reference whose value is not shown; or NULL */
};

/* Appends at most max_bytes, and then a line that says where it was cut. */
void tree_render(const struct tree_source *source, size_t max_bytes, struct buffer *out);
