/* Volumes, at /volumes. */
#include "server/e2b/internal.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

static json_t *view_volume(const json_t *volume, json_t *token)
{
    return json_pack("{s:O,s:O,s:O*}", "volumeID", get_member(volume, "id"), "name",
                     get_member(volume, "name"), "token", token);
}

static int answer_with_token(struct parley *self, unsigned status, const json_t *volume,
                             struct cloche_error *err)
{
    json_t *minted = parley_ask(
        self, "token.create",
        json_pack("{s:O,s:b}", "volume", get_member(volume, "id"), "lasting", true), err);
    return minted
               ? parley_answer(self, status, view_volume(volume, get_member(minted, "token")), err)
               : negative(err->code);
}

static PARLEY_HANDLER(create_volume)
{
    const char *name = get_text(self->body, "name");
    if (!name || name[strspn(name, NAME_LETTERS)])
        return error_invalid(err, "name", "name: give one of letters, digits, '_' and '-'");
    json_t *volume = parley_ask(
        self, "volume.create",
        json_pack("{s:O,s:b}", "name", get_member(self->body, "name"), "exclusive", true), err);
    if (!volume && err->code == -EEXIST)
        return error_invalid(err, "name", "name: the volume '%s' already exists", name);
    return volume ? answer_with_token(self, 201, volume, err) : negative(err->code);
}

static PARLEY_HANDLER(list_volumes)
{
    json_t *listed = parley_ask(self, "volume.list", json_object(), err);
    if (!listed)
        return negative(err->code);
    auto_json json_t *views = json_array();
    size_t i = 0;
    json_t *volume = NULL;
    json_array_foreach(get_member(listed, "items"), i, volume)
        if (add_item(views, view_volume(volume, NULL)) < 0)
            return error_oom(err);
    return parley_answer(self, 200, take_ptr(&views), err);
}

/* What cannot be an id is no volume's. */
static json_t *ask_about(struct parley *self, const char *operation, struct cloche_error *err)
{
    json_t *volume =
        parley_ask(self, operation, json_pack("{s:O}", "name", get_member(self->parts, "id")), err);
    if (!volume && err->code == -EINVAL)
        error_typed(err, -ENOENT, "volume_not_found", "there is no such volume");
    return volume;
}

static PARLEY_HANDLER(get_volume)
{
    json_t *volume = ask_about(self, "volume.get", err);
    return volume ? answer_with_token(self, 200, volume, err) : negative(err->code);
}

static PARLEY_HANDLER(remove_volume)
{
    return ask_about(self, "volume.remove", err) ? parley_acknowledge(self, 204)
                                                 : negative(err->code);
}

const struct dialect_route volume_routes[] = {
    { "POST /volumes", "e2b.volume_create", create_volume },
    { "GET /volumes", "e2b.volume_list", list_volumes },
    { "GET /volumes/{id}", "e2b.volume_get", get_volume },
    { "DELETE /volumes/{id}", "e2b.volume_remove", remove_volume },
    { 0 },
};
