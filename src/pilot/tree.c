/* The tree that observe returns. The nodes come from a page's process: they may form cycles, and
 * their text may imitate the lines around it. */
#include "pilot/tree.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"

enum { MAX_DEPTH = 512, MAX_INDENT = 32, MAX_NAME_BYTES = 300, MAX_TEXT_BYTES = 2000 };

/* Their children are shown in their place, unless they have a name or take the focus. */
static const char plain_roles[] = "generic none presentation RootWebArea LabelText MenuListPopup "
                                  "paragraph strong emphasis rowgroup Section sectionheader "
                                  "LayoutTable LayoutTableRow LayoutTableCell Legend";
static const char hidden_roles[] = "InlineTextBox LineBreak ListMarker";
static const char field_roles[] = "textbox searchbox spinbutton slider";
static const char states[] = "checked pressed selected expanded disabled required readonly focused";

struct render {
    const struct tree_source *source;
    struct buffer *out;
    size_t limit;
    bool cut;
};

struct place {
    size_t frame;
    json_t *unvisited; /* the frame's nodes by id */
    int depth, indent;
    const char *said; /* the name of the line above */
};

static const char *value_of(const json_t *node, const char *key)
{
    const char *text = get_text(get_member(node, key), "value");
    return text ? text : "";
}

static const json_t *property(const json_t *node, const char *name)
{
    size_t i = 0;
    const json_t *each = NULL;
    json_array_foreach(get_member(node, "properties"), i, each)
        if (text_equal(get_text(each, "name"), name))
            return get_member(get_member(each, "value"), "value");
    return NULL;
}

static bool is_blank(const char *text)
{
    return !text[strspn(text, " \t\r\n")];
}

static void add_quoted(struct buffer *out, const char *text, size_t max_bytes)
{
    text += strspn(text, " \t\r\n");
    size_t whole = strlen(text);
    while (whole > 0 && strchr(" \t\r\n", text[whole - 1]))
        whole--;
    size_t length = LESSER(whole, max_bytes);
    length -= utf8_unfinished((const uint8_t *)text, length);
    buffer_add_text(out, "\"");
    for (size_t i = 0; i < length; i++) {
        if (text[i] == '"' || text[i] == '\\' || text[i] == '\n')
            buffer_add(out, (char[]){ '\\', text[i] == '\n' ? 'n' : text[i] }, 2);
        else
            buffer_add(out, (uint8_t)text[i] < ' ' || text[i] == 0x7f ? " " : &text[i], 1);
    }
    buffer_add_text(out, length < whole ? "…\"" : "\"");
}

/* Chromium gives a password as bullets, which would still tell its length. */
static bool is_masked(const char *value)
{
    for (const char *rest = NULL; (rest = text_after(value, "•"));)
        value = rest;
    return !*value;
}

static void add_details(struct buffer *out, const json_t *node, const char *role, bool masked)
{
    const json_t *value = get_member(get_member(node, "value"), "value");
    if (json_is_number(value)
            ? masked
            : json_string_length(value) > 0 && (masked || is_masked(json_string_value(value)))) {
        buffer_add_text(out, " filled");
    } else if (json_is_number(value)) {
        buffer_add_format(out, " value=%g", json_number_value(value));
    } else if (json_string_length(value) > 0) {
        buffer_add_text(out, " value=");
        add_quoted(out, json_string_value(value), MAX_TEXT_BYTES);
    }
    if (text_equal(role, "heading") && property(node, "level"))
        buffer_add_format(out, " level=%g", json_number_value(property(node, "level")));
    size_t i = 0;
    const json_t *each = NULL;
    json_array_foreach(get_member(node, "properties"), i, each) {
        const char *name = get_text(each, "name"), *text = value_of(each, "value");
        if (!name || !*name || !text_has_word(states, " ", name))
            continue;
        if (get_flag(get_member(each, "value"), "value") || text_equal(text, "true"))
            buffer_add_format(out, " %s", name);
        else if (text_equal(text, "mixed"))
            buffer_add_format(out, " %s=mixed", name);
    }
}

static size_t begin_line(struct render *render, const struct place *place)
{
    size_t start = render->out->size;
    for (int i = 0; i < LESSER(place->indent, MAX_INDENT); i++)
        buffer_add_text(render->out, "  ");
    return start;
}

static void end_line(struct render *render, size_t start)
{
    buffer_add_text(render->out, "\n");
    if (render->out->size <= render->limit)
        return;
    render->out->size = start;
    render->cut = true;
}

static void add_note(struct render *render, const struct place *place, const char *note)
{
    size_t start = begin_line(render, place);
    buffer_add_text(render->out, note);
    end_line(render, start);
}

static void add_line(struct render *render, const struct place *place, const json_t *node,
                     const char *role)
{
    struct buffer *out = render->out;
    size_t start = begin_line(render, place);
    bool is_text = text_equal(role, "StaticText");
    size_t letters = strspn(role, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-");
    if (is_text || text_equal(role, "Iframe"))
        buffer_add_text(out, is_text ? "text" : "iframe");
    else
        buffer_add(out, role, LESSER(letters, 32));
    if (!is_blank(value_of(node, "name"))) {
        buffer_add_text(out, " ");
        add_quoted(out, value_of(node, "name"), is_text ? MAX_TEXT_BYTES : MAX_NAME_BYTES);
    }
    /* Text has one too: much that can be clicked is only text with a listener. */
    int64_t id = get_integer(node, "backendDOMNodeId", 0);
    int64_t number = id > 0 ? render->source->refer(render->source->context, place->frame, id) : 0;
    char reference[24];
    snprintf(reference, sizeof(reference), "e%" PRId64, number);
    if (number)
        buffer_add_format(out, " [%s]", reference);
    add_details(out, node, role, get_member(render->source->masked, reference));
    end_line(render, start);
}

static bool earns_line(const json_t *node, const char *role, const char *said)
{
    const char *name = value_of(node, "name");
    if (get_flag(node, "ignored") || !*role || text_equal(role, "RootWebArea"))
        return false;
    if (text_equal(role, "StaticText"))
        return !is_blank(name) && !memmem(said, strnlen(said, MAX_NAME_BYTES), name, strlen(name));
    if (text_has_word(plain_roles, " ", role))
        return json_is_true(property(node, "focusable")) ||
               (!is_blank(name) && !text_after(role, "Layout"));
    return true;
}

// NOLINTBEGIN(misc-no-recursion): MAX_DEPTH bounds it
static void add_frame(struct render *render, size_t frame, struct place place);

static void add_node(struct render *render, const char *id, struct place place)
{
    const json_t *node = id ? json_object_get(place.unvisited, id) : NULL;
    const char *role = value_of(node, "role");
    if (!node || render->cut || (*role && text_has_word(hidden_roles, " ", role)))
        return;
    json_object_del(place.unvisited, id);
    if (++place.depth > MAX_DEPTH) {
        add_note(render, &place, "(cut: nested too deeply)");
        return;
    }
    if (earns_line(node, role, place.said)) {
        add_line(render, &place, node, role);
        place.indent++;
        place.said = value_of(node, "name");
    }
    /* What is inside a field only repeats its value. */
    if ((*role && text_has_word(field_roles, " ", role)) ||
        text_equal(json_string_value(property(node, "editable")), "plaintext"))
        return;
    size_t i = 0;
    const json_t *child = NULL;
    json_array_foreach(get_member(node, "childIds"), i, child)
        add_node(render, json_string_value(child), place);
    if (!text_after(role, "Iframe"))
        return;
    for (i = place.frame + 1; i < render->source->count; i++) {
        const struct tree_frame *frame = &render->source->frames[i];
        if (frame->parent == place.frame &&
            frame->owner == get_integer(node, "backendDOMNodeId", -1)) {
            add_frame(render, i, place);
            return;
        }
    }
    add_note(render, &place, "(cut: this frame was not read)");
}

static void add_frame(struct render *render, size_t frame, struct place place)
{
    const json_t *nodes = render->source->frames[frame].nodes;
    if (render->cut)
        return;
    if (!nodes) {
        add_note(render, &place, "(cut: too large, or it did not answer)");
        return;
    }
    auto_json json_t *unvisited = json_object();
    size_t i = 0;
    json_t *node = NULL;
    json_array_foreach(nodes, i, node)
        if (get_text(node, "nodeId"))
            render->out->failed |= json_object_set(unvisited, get_text(node, "nodeId"), node) < 0;
    add_node(render, get_text(json_array_get(nodes, 0), "nodeId"),
             (struct place){ frame, unvisited, place.depth, place.indent, "" });
}
// NOLINTEND(misc-no-recursion)

void tree_render(const struct tree_source *source, size_t max_bytes, struct buffer *out)
{
    struct render render = { source, out, out->size + max_bytes };
    add_frame(&render, 0, (struct place){ 0 });
    if (render.cut)
        buffer_add_format(out, "(cut: the page goes on, but the tree ends at %zu bytes)\n",
                          max_bytes);
}
