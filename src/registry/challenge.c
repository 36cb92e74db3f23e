/* The parameters of a WWW-Authenticate header, which libcurl does not give. */
#include "base/text.h"
#include "registry/registry.h"

/* Copies a token or a quoted string, and returns what follows it. One that is too long gives "". */
static const char *read_value(const char *text, char *out, size_t size)
{
    bool quoted = *text == '"';
    size_t used = 0;
    for (text += quoted; *text && (quoted ? *text != '"' : !strchr(", \t", *text)); text++) {
        text += quoted && *text == '\\' && text[1];
        if (used < size)
            out[used++] = *text;
    }
    out[used < size ? used : 0] = '\0';
    return text + (quoted && *text);
}

bool challenge_parameter(const char *challenge, const char *name, char *out, size_t size)
{
    for (const char *text = challenge; *(text += strspn(text, ", \t"));) {
        size_t length = strcspn(text, "=, \t");
        bool wanted = length == strlen(name) && strncasecmp(text, name, length) == 0;
        text += length + strspn(text + length, " \t");
        if (*text != '=')
            continue;
        text = read_value(text + 1 + strspn(text + 1, " \t"), out, size);
        if (wanted)
            return *out;
    }
    *out = '\0';
    return false;
}
