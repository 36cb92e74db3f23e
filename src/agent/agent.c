/* The operator's model, and the secrets that threads have been given. Both are only in memory. */
#include <curl/curl.h>
#include <pthread.h>

#include "agent/internal.h"
#include "base/fd.h"

#define KEY_VARIABLE "CLOCHE_MODEL_KEY"
enum {
    DEFAULT_CONTEXT_TOKENS = 128000,
    DEFAULT_OUTPUT_TOKENS = 8192,
    MAX_KEY_FILE_BYTES = 16 << 10,
    MAX_THREADS = 4096,
    MAX_THREAD_SECRETS = 64,
};

struct agent {
    struct resident resident;
    struct model model;
    pthread_mutex_t mutex;
    /* For each thread, as conceal.c has them. A page may show a secret long after its turn. */
    json_t *hidden;
};

static struct agent *self_of(struct resident *resident)
{
    return CONTAINER_OF(resident, struct agent, resident);
}

/* Members keep their order, so the first is the one that was set longest ago. */
static int set_newest(json_t *object, const char *key, json_t *value, size_t most)
{
    json_object_del(object, key);
    if (json_object_size(object) >= most)
        json_object_del(object, json_object_iter_key(json_object_iter(object)));
    return set_member(object, key, value);
}

static int entrust(struct resident *resident, const char *thread, const json_t *secrets)
{
    struct agent *self = self_of(resident);
    if (json_array_size(secrets) == 0)
        return 0;
    pthread_mutex_lock(&self->mutex);
    json_t *known = get_member(self->hidden, thread);
    known = known ? json_incref(known) : json_object();
    int r = set_newest(self->hidden, thread, known, MAX_THREADS);
    for (size_t i = 0; r == 0 && i < json_array_size(secrets); i++) {
        const json_t *secret = json_array_get(secrets, i);
        r = set_newest(known, get_text(secret, "value"), json_string(get_text(secret, "name")),
                       MAX_THREAD_SECRETS);
    }
    pthread_mutex_unlock(&self->mutex);
    return r;
}

static json_t *hidden_of(struct agent *self, const char *thread)
{
    pthread_mutex_lock(&self->mutex);
    const json_t *known = get_member(self->hidden, thread);
    json_t *copy = known ? json_deep_copy(known) : json_object();
    pthread_mutex_unlock(&self->mutex);
    return copy;
}

static json_t *conceal(struct resident *resident, const char *thread, const char *text)
{
    auto_json json_t *hidden = hidden_of(self_of(resident), thread);
    return hidden ? conceal_text(hidden, text) : NULL;
}

static int start(struct resident *resident, struct assignment *assignment, struct cloche_error *err)
{
    struct agent *self = self_of(resident);
    return run_start(&self->model, assignment, hidden_of(self, assignment->thread), err);
}

/* Programs that the server starts inherit its environment, and /proc shows what it began with. */
static void take_variable(struct buffer *out)
{
    char *value = getenv(KEY_VARIABLE);
    if (!value)
        return;
    buffer_add_text(out, value);
    explicit_bzero(value, strlen(value));
    unsetenv(KEY_VARIABLE);
}

static int read_key(const char *path, struct buffer *key, char **out, struct cloche_error *err)
{
    key->size = path ? 0 : key->size;
    int r = path ? file_read(AT_FDCWD, path, MAX_KEY_FILE_BYTES, key) : 0;
    if (r < 0)
        return error_set(err, r, "--model-key-file: read '%s'", path);
    while (key->size > 0 && key->data[key->size - 1] <= ' ')
        key->size--;
    bool sound = key->size > 0 || !path;
    for (size_t i = 0; i < key->size; i++)
        sound &= key->data[i] > ' ' && key->data[i] <= '~';
    if (!sound)
        return error_say(err, -EINVAL, "%s must hold the model's key, and nothing else",
                         path ? "--model-key-file" : KEY_VARIABLE);
    return key->size == 0 || (*out = strndup((char *)key->data, key->size)) ? 0 : error_oom(err);
}

/* Each SDK has its own habit: OpenAI's base ends with the version, and Anthropic's does not. */
static int read_url(const json_t *args, struct model *model, struct cloche_error *err)
{
    const char *url = get_text(args, "model_url"), *api = get_text(args, "model_api");
    const char *secure = text_after(url, "https://");
    const char *host = secure ? secure : text_after(url, "http://");
    size_t host_length = host ? strcspn(host, "/") : 0;
    if (host_length == 0 || strpbrk(host, "?# \t\r\n") || memchr(host, '@', host_length))
        return error_say(err, -EINVAL,
                         "--model-url: give a base such as https://api.example.com/v1, with no "
                         "password and no query");
    size_t length = strlen(url);
    while (url[length - 1] == '/')
        length--;
    bool anthropic = api ? text_equal(api, "anthropic")
                         : text_after(host, "api.anthropic.com") == host + host_length;
    bool versioned = anthropic ? strncmp(url + length - strlen("/v1"), "/v1", strlen("/v1")) == 0
                               : url + length > host + host_length;
    model->dialect = anthropic ? &anthropic_dialect : &openai_dialect;
    return asprintf(&model->url, "%.*s%s%s", (int)length, url, versioned ? "" : "/v1",
                    model->dialect->path) < 0
               ? error_oom(err)
               : 0;
}

static int read_model(const json_t *args, struct buffer *key, struct model *model,
                      struct cloche_error *err)
{
    if (!get_member(args, "model_url") || !get_member(args, "model"))
        return error_say(err, -EINVAL, "for an agent, give both --model-url and --model");
    model->name = get_text(args, "model");
    model->vision = !get_flag(args, "model_no_vision");
    model->context_tokens = get_integer(args, "model_context_tokens", DEFAULT_CONTEXT_TOKENS);
    model->output_tokens = get_integer(args, "model_output_tokens",
                                       LESSER(DEFAULT_OUTPUT_TOKENS, model->context_tokens / 4));
    if (model->output_tokens > model->context_tokens / 2)
        return error_say(err, -EINVAL, "--model-output: it may be half of --model-context at most");
    int r = read_url(args, model, err);
    return r < 0 ? r : read_key(get_text(args, "model_key_file"), key, &model->key, err);
}

static bool names_model(const json_t *args)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach((json_t *)args, key, value)
        if (text_after(key, "model"))
            return true;
    return false;
}

int agent_open(const json_t *args, struct resident **out, struct cloche_error *err)
{
    auto_buffer struct buffer key = { 0 };
    take_variable(&key);
    if (!names_model(args))
        return 0;
    auto_free struct agent *self = calloc(1, sizeof(*self));
    if (!self || key.failed || curl_global_init(CURL_GLOBAL_DEFAULT))
        return error_oom(err);
    if (read_model(args, &key, &self->model, err) < 0)
        return negative(err->code);
    if (!(self->hidden = json_object()))
        return error_oom(err);
    self->resident =
        (struct resident){ self->model.name, entrust, conceal, skill_file_read, start };
    pthread_mutex_init(&self->mutex, NULL);
    *out = &take_ptr(&self)->resident;
    return 0;
}
