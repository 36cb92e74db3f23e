/* What is swapped for what: placeholders for values on the way out, and back on the way in. */
#include <ctype.h>

#include "base/base64.h"
#include "base/text.h"
#include "gateway/session.h"

enum { MAX_CREDENTIALS = 64, MAX_CREDENTIAL_BYTES = 32 << 10, MIN_ENCODED_BYTES = 8 };
enum { MAX_WRITTEN_HEAD_BYTES = 1 << 20 };

static const char *encode(const char *value, enum encoding encoding, struct buffer *out)
{
    out->size = 0;
    for (const uint8_t *byte = (const uint8_t *)value; *byte; byte++) {
        if (encoding == FOR_URL && (*byte > 127 || !(isalnum(*byte) || strchr("-._~", *byte))))
            buffer_add_format(out, "%%%02X", *byte);
        else if (encoding == FOR_JSON && (*byte == '"' || *byte == '\\'))
            buffer_add_format(out, "\\%c", *byte);
        else if (encoding == FOR_JSON && *byte < ' ')
            buffer_add_format(out,
                              *byte == '\n'   ? "\\n"
                              : *byte == '\t' ? "\\t"
                              : *byte == '\r' ? "\\r"
                                              : "\\u%04x",
                              *byte);
        else
            buffer_add(out, byte, 1);
    }
    return buffer_text(out);
}

/* The base64 digits that depend on text alone, when lead other bytes come before it. */
static const char *base64_core(const char *text, size_t lead, struct buffer *out)
{
    auto_buffer struct buffer whole = { 0 };
    buffer_add(&whole, "..", lead);
    buffer_add_text(&whole, text);
    out->size = 0;
    base64_encode(whole.data, whole.size, out);
    out->size = LESSER(out->size, whole.size * 8 / 6);
    return whole.failed || !buffer_text(out) ? NULL : (char *)out->data + (lead * 8 + 5) / 6;
}

/* Adds from, and the way that other encoders spell it: each pair is what to change, and to what. */
static void add_spellings(struct patterns *echoes, const char *from, const char *to,
                          const char *const *pairs)
{
    AUTO(patterns_clear) struct patterns changes = { 0 };
    auto_buffer struct buffer changed = { 0 };
    for (; *pairs; pairs += 2)
        patterns_add(&changes, pairs[0], pairs[1]);
    patterns_add(echoes, from, to);
    if (from)
        replace_all(&changes, from, strlen(from), &changed);
    patterns_add(echoes, buffer_text(&changed), to);
}

#define PAIRS(...) ((const char *const[]){ __VA_ARGS__, NULL })

static void add_echoes(struct patterns *echoes, const struct secret *secret)
{
    if (!secret->value)
        return;
    auto_buffer struct buffer from = { 0 };
    auto_buffer struct buffer to = { 0 };
    const char *placeholder = secret->placeholder;
    patterns_add(echoes, secret->value, placeholder);
    add_spellings(echoes, encode(secret->value, FOR_JSON, &from), placeholder, PAIRS("/", "\\/"));
    const char *for_url = encode(secret->value, FOR_URL, &from);
    add_spellings(echoes, for_url, placeholder, PAIRS("%20", "+"));
    add_spellings(echoes, for_url, placeholder, PAIRS("%2F", "/"));
    add_spellings(echoes, for_url, placeholder, PAIRS("%2F", "%2f", "%2B", "%2b", "%3D", "%3d"));
    for (size_t lead = 0; lead < 3 && strlen(secret->value) >= MIN_ENCODED_BYTES; lead++)
        add_spellings(echoes, base64_core(secret->value, lead, &from),
                      base64_core(placeholder, lead, &to), PAIRS("+", "-", "/", "_"));
}

void swaps_learn_echoes(struct session *self)
{
    for (size_t i = 0; i < self->secret_count; i++)
        add_echoes(&self->echoes, self->secrets[i]);
}

static const struct secret *find_secret(const struct session *self, const char *name)
{
    for (size_t i = 0; i < self->secret_count; i++)
        if (text_equal(self->secrets[i]->name, name))
            return self->secrets[i];
    return NULL;
}

/* A stored secret may have been given a version that no header can hold. */
static const char *value_for_header(const struct secret *secret)
{
    return secret && secret->value && fits_in_header(secret->value) ? secret->value : NULL;
}

static void add_swap(struct session *self, const char *placeholder, const struct secret *secret,
                     unsigned places)
{
    auto_buffer struct buffer encoded = { 0 };
    if (!secret || !secret->value)
        return;
    if (places & IN_HEADER && value_for_header(secret))
        patterns_add(&self->in_header, placeholder, secret->value);
    if (places & IN_PATH)
        patterns_add(&self->in_path, placeholder, encode(secret->value, FOR_URL, &encoded));
    if (places & IN_QUERY)
        patterns_add(&self->in_query, placeholder, encode(secret->value, FOR_URL, &encoded));
    for (enum encoding encoding = 0; places & IN_BODY && encoding < ENCODING_COUNT; encoding++)
        patterns_add(&self->in_body[encoding], placeholder,
                     encode(secret->value, encoding, &encoded));
}

void swaps_clear(struct session *self)
{
    patterns_clear(&self->in_header);
    patterns_clear(&self->in_path);
    patterns_clear(&self->in_query);
    for (size_t i = 0; i < ENCODING_COUNT; i++)
        patterns_clear(&self->in_body[i]);
}

void swaps_prepare(struct session *self)
{
    const char *method = llhttp_method_name(self->request.parser.method);
    swaps_clear(self);
    self->injection = NULL;
    for (size_t i = 0; !self->injection && i < self->injection_count; i++)
        if (injection_covers(self->injections[i]->spec, method, (char *)self->request.start.data))
            self->injection = self->injections[i];
    const json_t *swaps = self->injection ? get_member(self->injection->spec, "swaps") : NULL;
    for (size_t i = 0; i < json_array_size(swaps); i++) {
        const json_t *swap = json_array_get(swaps, i);
        add_swap(self, get_text(swap, "placeholder"), find_secret(self, get_text(swap, "secret")),
                 swap_places(swap));
    }
    for (size_t i = 0; i < self->secret_count; i++)
        add_swap(self, self->secrets[i]->placeholder, self->secrets[i], self->secrets[i]->places);
}

static bool write_basic(struct session *self, const char *value, struct buffer *out)
{
    const char *given =
        strncasecmp(value, "Basic ", strlen("Basic ")) == 0 ? value + strlen("Basic") : NULL;
    auto_buffer struct buffer plain = { 0 };
    auto_buffer struct buffer swapped = { 0 };
    auto_buffer struct buffer encoded = { 0 };
    given = given ? given + strspn(given, " ") : NULL;
    if (!given || base64_decode(given, strlen(given), &plain) < 0)
        return false;
    replace_all(&self->in_header, plain.data, plain.size, &swapped);
    base64_encode(swapped.data, swapped.size, &encoded);
    out->failed |= swapped.failed || !buffer_text(&encoded);
    if (out->failed)
        return true;
    /* So that an echo of the whole header reads as it was sent. */
    size_t known = self->echoes.count;
    if (!text_equal(given, (char *)encoded.data)) {
        patterns_add(&self->echoes, (char *)encoded.data, given);
        self->credential_count += self->echoes.count - known;
        out->failed |= self->echoes.failed || self->credential_count > MAX_CREDENTIALS ||
                       encoded.size > MAX_CREDENTIAL_BYTES;
    }
    buffer_add_format(out, "Basic %s", (char *)encoded.data);
    return true;
}

void swaps_write_value(struct session *self, const struct field_cursor *field, struct buffer *out)
{
    if (!field_is_among(field->name, "authorization") || !write_basic(self, field->value, out))
        replace_all(&self->in_header, field->value, strlen(field->value), out);
}

static bool has_header(json_t *headers, const char *name)
{
    const char *each = NULL;
    json_t *value = NULL;
    json_object_foreach(headers, each, value)
        if (strcasecmp(each, name) == 0)
            return true;
    return false;
}

static json_t *injected(const struct session *self, const char *what)
{
    return self->injection ? get_member(self->injection->spec, what) : NULL;
}

bool swaps_set_header(const struct session *self, const char *name)
{
    for (size_t i = 0; i < self->secret_count; i++)
        if (has_header(self->secrets[i]->headers, name))
            return true;
    return has_header(injected(self, "headers"), name);
}

/* One that lacks a value is left out whole. */
static void write_injected(const struct session *self, const char *name, const char *text,
                           struct buffer *out)
{
    const char *expected = get_text(injected(self, "expected"), name);
    size_t count = 0;
    if (expected &&
        (!text_equal(message_field(&self->request, name, &count), expected) || count > 1))
        return;
    size_t start = out->size;
    struct piece piece;
    buffer_add_format(out, "%s: ", name);
    while (piece_next(&text, &piece) > 0 && !out->failed) {
        const char *value =
            piece.text ? piece.text : value_for_header(find_secret(self, piece.secret));
        if (!value) {
            out->size = start;
            return;
        }
        buffer_add(out, value, piece.text ? piece.length : strlen(value));
        out->failed |= out->size > MAX_WRITTEN_HEAD_BYTES;
    }
    buffer_add_text(out, "\r\n");
}

void swaps_write_headers(const struct session *self, struct buffer *out)
{
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(injected(self, "headers"), name, value)
        write_injected(self, name, json_string_value(value), out);
    for (size_t i = 0; i < self->secret_count; i++) {
        AUTO(patterns_clear) struct patterns slot = { 0 };
        json_object_foreach(self->secrets[i]->headers, name, value) {
            if (!value_for_header(self->secrets[i]) || has_header(injected(self, "headers"), name))
                continue;
            patterns_add(&slot, SECRET_SLOT, self->secrets[i]->value);
            buffer_add_format(out, "%s: ", name);
            replace_all(&slot, json_string_value(value), json_string_length(value), out);
            buffer_add_text(out, "\r\n");
        }
    }
}
