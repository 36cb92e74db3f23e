/* Which frames each tab has, and which link leads to each. Pages choose how many there are. */
#include "pilot/passkeys.h"

struct frame *frame_find(const struct tab *tab, const char *id)
{
    struct frame *frame = NULL;
    TAILQ_FOREACH(frame, &tab->frames, entry)
        if (text_equal(frame->id, id))
            break;
    return frame;
}

struct tab *tab_of_frame(const struct pilot *pilot, const char *id)
{
    struct tab *tab = NULL;
    TAILQ_FOREACH(tab, &pilot->tabs, entry)
        if (frame_find(tab, id))
            break;
    return tab;
}

struct tab *tab_of_link(const struct pilot *pilot, const char *link)
{
    struct tab *tab = NULL;
    const struct frame *frame = NULL;
    TAILQ_FOREACH(tab, &pilot->tabs, entry)
        TAILQ_FOREACH(frame, &tab->frames, entry)
            if (text_equal(frame->link, link))
                return tab;
    return NULL;
}

struct frame *frame_place(struct pilot *pilot, struct tab *tab, const char *id, const char *parent,
                          const char *link)
{
    struct frame *frame = frame_find(tab, id);
    if (!frame) {
        if (!id || !frame_find(tab, parent) || tab->frame_count == MAX_FRAMES ||
            !(frame = calloc(1, sizeof(*frame))))
            return NULL;
        KEEP(frame->id, id);
        KEEP(frame->parent, parent);
        frame->document = ++pilot->serial;
        TAILQ_INSERT_TAIL(&tab->frames, frame, entry);
        tab->frame_count++;
    }
    if (frame != &tab->main)
        KEEP(frame->link, link);
    return frame;
}

static void unlist(struct tab *tab, struct frame *frame)
{
    TAILQ_REMOVE(&tab->frames, frame, entry);
    tab->frame_count--;
    free(frame);
}

void frame_drop_children(struct tab *tab, const struct frame *frame)
{
    /* Parents come first, so one pass also finds those whose parent has just gone. */
    for (struct frame *each = TAILQ_NEXT(frame, entry), *next = NULL; each; each = next) {
        next = TAILQ_NEXT(each, entry);
        const struct frame *parent = frame_find(tab, each->parent);
        if (!parent || parent == frame)
            unlist(tab, each);
    }
}

void frame_drop(struct tab *tab, struct frame *frame)
{
    if (!frame || frame == &tab->main)
        return;
    frame_drop_children(tab, frame);
    unlist(tab, frame);
}

void frame_arrived(struct pilot *pilot, struct tab *tab, const char *link, const json_t *about)
{
    struct frame *frame =
        frame_place(pilot, tab, get_text(about, "id"), get_text(about, "parentId"), link);
    if (!frame)
        return;
    frame_drop_children(tab, frame);
    frame_note(pilot, tab, frame, about);
}

void frame_note(struct pilot *pilot, struct tab *tab, struct frame *frame, const json_t *about)
{
    frame->document = ++pilot->serial;
    /* A frame in another process is of another site, and gets a partition in place of storage. */
    bool own_storage = !tab->internal && text_equal(frame->link, tab->main.link);
    KEEP(frame->origin, own_storage ? get_text(about, "securityOrigin") : NULL);
    storage_visit(pilot, frame->origin);
    if (!tab->internal)
        sign_ins_touch(pilot);
    if (frame != &tab->main)
        return;
    ceremonies_listen(pilot, tab);
    tab->commits++;
    tab->loading = true; /* a new tab's start may have gone unheard */
    tab->crashed = false;
    tab->failed = get_text(about, "unreachableUrl");
    json_decref(take_ptr(&tab->references));
    json_decref(take_ptr(&tab->masked));
}
