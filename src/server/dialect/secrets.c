/* The secrets that a dialect gives a sandbox, which it knows by a prefix of its own. */
#include <ctype.h>

#include "manager/serving.h"
#include "server/dialect/dialect.h"

struct secret_name secret_name_for(const char *prefix, const char *name)
{
    struct secret_name out;
    snprintf(out.text, sizeof(out.text), "%s%.64s_%.16s", prefix, name,
             sha256_hex(name, strlen(name)).text);
    for (char *letter = out.text; *letter; letter++)
        if ((unsigned char)*letter > 127 || !isalnum(*letter))
            *letter = '_';
    return out;
}

int secrets_drop(const json_t *sandbox, const char *prefix, json_t *changes)
{
    const char *name = NULL;
    json_t *secret = NULL;
    int r = 0;
    json_object_foreach(get_member(get_member(sandbox, "spec"), "secrets"), name, secret)
        if (text_after(name, prefix))
            r |= set_member(member_or_new(changes, "secrets", json_object), name, json_null());
    return r;
}
