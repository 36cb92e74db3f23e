/* One HTTP exchange. Redirects are followed here, so that each hop gets the same rules. */
#include <stdio.h>

#include "base/fd.h"
#include "base/text.h"
#include "outgoing/outgoing.h"
#include "registry/registry.h"

enum { MAX_REDIRECTS = 10, CONNECT_SECONDS = 30, STALL_SECONDS = 60, QUICK_SECONDS = 5 };

static int add_authorities(struct http *http, const char *path, struct cloche_error *err)
{
    int r = file_read(AT_FDCWD, path, 16 * MIB, &http->authorities);
    buffer_add_text(&http->authorities, "\n");
    return r < 0 ? error_set(err, r, "read the certificates in '%s'", path) : 0;
}

/* The folders are those of Docker and of Podman. */
static int read_authorities(struct http *http, struct cloche_error *err)
{
    const char *home = getenv("HOME");
    const char *const folders[][2] = { { "", "/etc/docker" },
                                       { "", "/etc/containers" },
                                       { home, "/.docker" },
                                       { home, "/.config/containers" } };
    int r = 0;
    for (size_t i = 0; r == 0 && i < ARRAY_SIZE(folders); i++) {
        char path[PATH_MAX];
        auto_dir DIR *dir =
            folders[i][0] && text_format(path, sizeof(path), "%s%s/certs.d/%s/.", folders[i][0],
                                         folders[i][1], http->host) == 0
                ? dir_list(AT_FDCWD, path)
                : NULL;
        for (struct dirent *entry = NULL; r == 0 && dir && (entry = dir_next(dir));)
            if (text_equal(strrchr(entry->d_name, '.'), ".crt"))
                r = add_authorities(http, fd_path(dirfd(dir), entry->d_name).text, err);
    }
    const char *chosen = getenv("SSL_CERT_FILE");
    const char *usual = curl_version_info(CURLVERSION_NOW)->cainfo;
    if (r == 0 && chosen && *chosen)
        return add_authorities(http, chosen, err);
    return r == 0 && http->authorities.size && usual && access(usual, R_OK) == 0
               ? add_authorities(http, usual, err)
               : r;
}

int http_open(struct http *http, const char *host, struct cloche_error *err)
{
    *http = (struct http){ .host = host, .local = host_is_loopback(host) };
    return curl_global_init(CURL_GLOBAL_DEFAULT) ? error_oom(err) : read_authorities(http, err);
}

struct site {
    char text[512]; /* SCHEME://HOST:PORT */
    bool secure;
    bool local;
};

static int read_site(const char *url, struct site *out)
{
    CURLU *parsed = curl_url();
    char *parts[3] = { 0 };
    int r =
        !parsed || curl_url_set(parsed, CURLUPART_URL, url, 0) ||
                curl_url_get(parsed, CURLUPART_SCHEME, &parts[0], 0) ||
                curl_url_get(parsed, CURLUPART_HOST, &parts[1], 0) ||
                curl_url_get(parsed, CURLUPART_PORT, &parts[2], CURLU_DEFAULT_PORT)
            ? -EINVAL
            : text_format(out->text, sizeof(out->text), "%s://%s:%s", parts[0], parts[1], parts[2]);
    out->secure = text_equal(parts[0], "https");
    out->local = r == 0 && host_is_loopback(parts[1]);
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
        curl_free(parts[i]);
    curl_url_cleanup(parsed);
    return r;
}

struct transfer {
    CURL *curl;
    struct exchange *exchange;
    int64_t uploaded;
};

static size_t on_upload(char *data, size_t unit, size_t size, void *context)
{
    (void)unit;
    struct transfer *transfer = context;
    const struct exchange *exchange = transfer->exchange;
    ssize_t got = (ssize_t)LESSER((int64_t)size, exchange->upload.size - transfer->uploaded);
    if (exchange->upload.text)
        memcpy(data, exchange->upload.text->data + transfer->uploaded, (size_t)got);
    else if (got > 0)
        got = pread(exchange->upload.fd, data, (size_t)got, transfer->uploaded);
    transfer->uploaded += GREATER(got, 0);
    return got < 0 ? CURL_READFUNC_ABORT : (size_t)got;
}

static void set_method(CURL *curl, struct transfer *transfer)
{
    const struct exchange *exchange = transfer->exchange;
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, exchange->method);
    curl_easy_setopt(curl, CURLOPT_NOBODY, (long)text_equal(exchange->method, "HEAD"));
    if (!text_has_word("PUT POST", " ", exchange->method))
        return;
    curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
    curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, (curl_off_t)exchange->upload.size);
    curl_easy_setopt(curl, CURLOPT_READFUNCTION, on_upload);
    curl_easy_setopt(curl, CURLOPT_READDATA, transfer);
}

static size_t on_body(char *data, size_t unit, size_t size, void *context)
{
    (void)unit;
    struct transfer *transfer = context;
    struct exchange *exchange = transfer->exchange;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &exchange->status);
    if (exchange->sink && (exchange->status == 200 || exchange->status == 206)) {
        exchange->sink(exchange, data, size);
        exchange->received += (int64_t)size;
    } else {
        buffer_add(&exchange->body, data, size);
        exchange->failure = exchange->body.failed                      ? -ENOMEM
                            : exchange->body.size > MAX_DOCUMENT_BYTES ? -EFBIG
                                                                       : 0;
    }
    return exchange->failure ? 0 : size;
}

static void read_headers(CURL *curl, struct exchange *exchange)
{
    curl_off_t seconds = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &exchange->status);
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &seconds);
    exchange->retry_after_ms = LESSER(GREATER(seconds, 0), INT32_MAX) * 1000;
    struct curl_header *header = NULL;
    for (size_t i = 0;
         curl_easy_header(curl, "WWW-Authenticate", i, CURLH_HEADER, -1, &header) == CURLHE_OK; i++)
        if (i == 0 || strncasecmp(header->value, "Bearer", strlen("Bearer")) == 0)
            snprintf(exchange->challenge, sizeof(exchange->challenge), "%s", header->value);
    if (curl_easy_header(curl, "Location", 0, CURLH_HEADER, -1, &header) != CURLHE_OK ||
        text_format(exchange->location, sizeof(exchange->location), "%s", header->value) < 0)
        *exchange->location = '\0';
    if (curl_easy_header(curl, "Docker-Content-Digest", 0, CURLH_HEADER, -1, &header) ==
            CURLHE_OK &&
        digest_hex(header->value))
        snprintf(exchange->digest.text, DIGEST_SIZE, "%s", header->value);
}

static void set_options(const struct http *http, const struct exchange *exchange,
                        const struct site *site)
{
    CURL *curl = http->curl;
    const char *folder = getenv("SSL_CERT_DIR");
    char range[32];
    snprintf(range, sizeof(range), "%lld-", (long long)exchange->offset);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "cloche/" CLOCHE_VERSION);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, exchange->quick ? (long)QUICK_SECONDS : 0L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 16L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
    curl_easy_setopt(curl, CURLOPT_RANGE, exchange->offset ? range : NULL);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    if (site->local)
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
    if (folder && *folder)
        curl_easy_setopt(curl, CURLOPT_CAPATH, folder);
    struct curl_blob authorities = { http->authorities.data, http->authorities.size,
                                     CURL_BLOB_NOCOPY };
    if (authorities.len) {
        curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &authorities);
        curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO_BLOB, &authorities);
    }
}

static struct curl_slist *add_header(struct curl_slist *list, const char *name, const char *value)
{
    if (value)
        BEST_EFFORT(outgoing_add_header(&list, "%s: %s", name, value));
    return list;
}

static int explain(const struct http *http, CURLcode code, const char *detail,
                   const struct site *site, struct exchange *exchange, struct cloche_error *err)
{
    if (exchange->failure)
        return error_set(err, exchange->failure, "take the answer of %s", site->text);
    exchange->unreached = code == CURLE_COULDNT_CONNECT || code == CURLE_COULDNT_RESOLVE_HOST ||
                          code == CURLE_COULDNT_RESOLVE_PROXY;
    exchange->transient = exchange->unreached || code == CURLE_PARTIAL_FILE ||
                          code == CURLE_RECV_ERROR || code == CURLE_SEND_ERROR ||
                          code == CURLE_GOT_NOTHING || code == CURLE_OPERATION_TIMEDOUT ||
                          code == CURLE_HTTP2 || code == CURLE_HTTP2_STREAM;
    long tunnel = 0;
    curl_easy_getinfo(http->curl, CURLINFO_HTTP_CONNECTCODE, &tunnel);
    exchange->unreached |= tunnel >= 300;
    error_typed(err, -EHOSTUNREACH, "unreachable", "%s: %s", site->text,
                *detail ? detail : curl_easy_strerror(code));
    if (code == CURLE_PEER_FAILED_VERIFICATION)
        return error_advise(
            err, "for a private CA, set SSL_CERT_FILE or put it in /etc/docker/certs.d/%s/ca.crt",
            http->host);
    return exchange->unreached && !site->local
               ? error_advise(err,
                              "check the name and the network, and HTTPS_PROXY if you need one")
               : -EHOSTUNREACH;
}

static int perform(struct http *http, const char *url, const struct site *site,
                   struct exchange *exchange, struct cloche_error *err)
{
    if (!site->secure && !(http->local && site->local))
        return error_say(err, -EACCES,
                         "the registry points to %s; only HTTPS is used, except on loopback",
                         site->text);
    if (!http->curl && !(http->curl = curl_easy_init()))
        return error_oom(err);
    char detail[CURL_ERROR_SIZE] = "";
    struct transfer transfer = { http->curl, exchange };
    struct curl_slist *headers =
        add_header(add_header(NULL, "Accept", exchange->accept), "Authorization",
                   exchange->redirected ? NULL : exchange->authorization);
    headers = add_header(headers, "Content-Type", exchange->upload.type);
    set_options(http, exchange, site);
    if (exchange->method)
        set_method(http->curl, &transfer);
    curl_easy_setopt(http->curl, CURLOPT_URL, url);
    curl_easy_setopt(http->curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(http->curl, CURLOPT_ERRORBUFFER, detail);
    curl_easy_setopt(http->curl, CURLOPT_WRITEDATA, &transfer);
    if (exchange->form && !exchange->redirected)
        curl_easy_setopt(http->curl, CURLOPT_POSTFIELDS, exchange->form);
    exchange->body.size = 0;
    CURLcode code = curl_easy_perform(http->curl);
    read_headers(http->curl, exchange);
    curl_slist_free_all(headers);
    return code == CURLE_OK ? 0 : explain(http, code, detail, site, exchange, err);
}

int http_exchange(struct http *http, struct exchange *exchange, struct cloche_error *err)
{
    exchange->status = exchange->received = exchange->failure = 0;
    exchange->redirected = exchange->transient = exchange->unreached = false;
    auto_free char *url = strdup(exchange->url);
    struct site first = { 0 };
    for (int hops = 0; hops <= MAX_REDIRECTS; hops++) {
        struct site site;
        if (!url || read_site(url, &site) < 0)
            return error_say(err, -EBADMSG, "the registry points to something that is not a URL");
        first = hops ? first : site;
        exchange->redirected |= strcasecmp(site.text, first.text) != 0;
        int r = perform(http, url, &site, exchange, err);
        const char *next = NULL;
        if (r == 0)
            curl_easy_getinfo(http->curl, CURLINFO_REDIRECT_URL, &next);
        free(url);
        url = next ? strdup(next) : NULL;
        curl_easy_reset(http->curl);
        if (!next)
            return r;
    }
    return error_say(err, -EBADMSG, "the registry redirects more than %d times", MAX_REDIRECTS);
}
