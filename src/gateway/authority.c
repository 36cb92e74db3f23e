/* The CA that is made for one sandbox, and the certificates that it signs. Only that sandbox trusts
 * it, and its key stays on the host. */
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "base/random.h"
#include "gateway/vault.h"

#define DAY (24L * 60 * 60)
/* A sandbox's clock may be behind. */
#define BACKDATING (2 * DAY)

struct authority {
    EVP_PKEY *key;
    X509 *certificate;
    EVP_PKEY *server_key;
    SSL_CTX *context;
};

DEFINE_AUTO(X509, X509_free)

static bool extend(X509 *certificate, X509 *issuer, int kind, const char *value)
{
    X509V3_CTX context;
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, kind, value);
    bool added = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return added;
}

/* With no issuer it is its own. Has all that a strict verifier asks for. */
static X509 *begin_certificate(const char *name, EVP_PKEY *key, X509 *issuer, long lifetime)
{
    AUTO(X509_free_at) X509 *made = X509_new();
    uint64_t serial = 0;
    bool good =
        made && random_bytes(&serial, sizeof(serial)) == 0 &&
        X509_set_version(made, X509_VERSION_3) &&
        ASN1_INTEGER_set_uint64(X509_get_serialNumber(made), serial >> 1 | 1) &&
        X509_gmtime_adj(X509_getm_notBefore(made), -BACKDATING) &&
        X509_gmtime_adj(X509_getm_notAfter(made), lifetime) && X509_set_pubkey(made, key) &&
        X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "O", MBSTRING_ASC,
                                   (const uint8_t *)name, -1, -1, 0) &&
        X509_set_issuer_name(made, X509_get_subject_name(issuer ? issuer : made)) &&
        extend(made, made, NID_subject_key_identifier, "hash") &&
        extend(made, issuer ? issuer : made, NID_authority_key_identifier, "keyid:always") &&
        extend(made, made, NID_basic_constraints,
               issuer ? "critical,CA:FALSE" : "critical,CA:TRUE,pathlen:0") &&
        extend(made, made, NID_key_usage,
               issuer ? "critical,digitalSignature" : "critical,keyCertSign,cRLSign");
    return good ? take_ptr(&made) : NULL;
}

bool authority_make(const char *sandbox, FILE *out)
{
    char name[64];
    snprintf(name, sizeof(name), "Cloche sandbox %s", sandbox);
    EVP_PKEY *key = EVP_EC_gen("P-256");
    AUTO(X509_free_at) X509 *made = key ? begin_certificate(name, key, NULL, 20 * 365 * DAY) : NULL;
    bool good = made && X509_sign(made, key, EVP_sha256()) &&
                PEM_write_PrivateKey(out, key, NULL, NULL, 0, NULL, NULL) &&
                PEM_write_X509(out, made) && fflush(out) == 0;
    EVP_PKEY_free(key);
    return good;
}

static int choose_protocol(SSL *ssl, const uint8_t **out, uint8_t *length, const uint8_t *offered,
                           unsigned size, void *unused)
{
    (void)ssl;
    (void)unused;
    static const uint8_t spoken[] = "\x08http/1.1\x08http/1.0";
    return size > 0 && SSL_select_next_proto((uint8_t **)out, length, spoken, sizeof(spoken) - 1,
                                             offered, size) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_ALERT_FATAL;
}

struct authority *authority_read(const char *pem)
{
    auto_free struct authority *self = calloc(1, sizeof(*self));
    BIO *file = BIO_new_mem_buf(pem, -1);
    bool good = self && file && (self->key = PEM_read_bio_PrivateKey(file, NULL, NULL, NULL)) &&
                (self->certificate = PEM_read_bio_X509(file, NULL, NULL, NULL)) &&
                (self->server_key = EVP_EC_gen("P-256")) &&
                (self->context = SSL_CTX_new(TLS_server_method())) &&
                SSL_CTX_set_min_proto_version(self->context, TLS1_2_VERSION) &&
                SSL_CTX_set_num_tickets(self->context, 0);
    BIO_free(file);
    if (!good)
        return NULL;
    /* A session that is resumed could be for another name than the hello's. */
    SSL_CTX_set_session_cache_mode(self->context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_options(self->context, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_alpn_select_cb(self->context, choose_protocol, NULL);
    return take_ptr(&self);
}

SSL *authority_impersonate(struct authority *self, const char *host)
{
    char names[MAX_HOST_NAME + 8];
    snprintf(names, sizeof(names), "%s:%s",
             address_parse(host, &(struct address){ 0 }) == 0 ? "IP" : "DNS", host);
    AUTO(X509_free_at)
    X509 *made = begin_certificate("Cloche gateway", self->server_key, self->certificate, 90 * DAY);
    SSL *ssl = SSL_new(self->context);
    if (made && ssl && extend(made, made, NID_subject_alt_name, names) &&
        extend(made, made, NID_ext_key_usage, "serverAuth") &&
        X509_sign(made, self->key, EVP_sha256()) &&
        SSL_use_cert_and_key(ssl, made, self->server_key, NULL, 1))
        return ssl;
    SSL_free(ssl);
    return NULL;
}
