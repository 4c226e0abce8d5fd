/* Reading msgpack one token at a time. No other code in this folder moves through the input. */
#ifndef SERDE_TOKEN_H
#define SERDE_TOKEN_H

#include "codec.h"

typedef enum {
    TOKEN_MALFORMED,
    TOKEN_NIL,
    TOKEN_BOOL,
    TOKEN_UNSIGNED,
    TOKEN_SIGNED,
    TOKEN_FLOAT32,
    TOKEN_FLOAT64,
    TOKEN_TEXT,
    TOKEN_BINARY,
    TOKEN_EXTENSION,
    TOKEN_ARRAY,
    TOKEN_MAP,
} TokenType;

typedef struct {
    TokenType type;
    uint64_t number; /* the bits of a scalar, the count of a container, or an extension's code */
    Span bytes;      /* of a text, a binary or an extension */
} Token;

static const Token MALFORMED = {TOKEN_MALFORMED, 0, {NULL, 0}};

static inline Span take(Span *input, Py_ssize_t size)
{
    Span taken = {input->data, size};
    input->data += size;
    input->size -= size;
    return taken;
}

/* Move past `expected`, if the input begins with it. */
static inline bool take_exactly(Span *input, Span expected)
{
    if (input->size < expected.size || memcmp(input->data, expected.data, (size_t)expected.size))
        return false;
    take(input, expected.size);
    return true;
}

static inline bool take_number(Span *input, int width, uint64_t *number)
{
    if (input->size < width)
        return false;
    const unsigned char *bytes = (const unsigned char *)take(input, width).data;
    *number = 0;
    for (int i = 0; i < width; i++)
        *number = *number << 8 | bytes[i];
    return true;
}

static inline Token scalar_token(Span *input, TokenType type, int width)
{
    Token token = {type, 0, {NULL, 0}};
    if (!take_number(input, width, &token.number))
        return MALFORMED;
    if (type == TOKEN_SIGNED) {
        uint64_t sign = (uint64_t)1 << (8 * width - 1);
        token.number = (token.number ^ sign) - sign;
    }
    return token;
}

/* A token whose length is in the next `width` bytes, or is `length` if `width` is 0. */
static inline Token sized_token(Span *input, TokenType type, int width, uint64_t length)
{
    Token token = {type, 0, {NULL, 0}};
    if (width && !take_number(input, width, &length))
        return MALFORMED;
    if (type == TOKEN_EXTENSION && !take_number(input, 1, &token.number))
        return MALFORMED;
    if (length > (uint64_t)input->size) /* An item of a container takes a byte at least. */
        return MALFORMED;
    if (type == TOKEN_ARRAY || type == TOKEN_MAP)
        token.number = length;
    else
        token.bytes = take(input, (Py_ssize_t)length);
    return token;
}

static ALWAYS_INLINE Token take_token(Span *input)
{
    uint64_t byte;
    if (!take_number(input, 1, &byte))
        return MALFORMED;
    int tag = (int)byte;
    if (tag < 0x80)
        return (Token){TOKEN_UNSIGNED, byte, {NULL, 0}};
    if (tag < 0xa0)
        return sized_token(input, tag < 0x90 ? TOKEN_MAP : TOKEN_ARRAY, 0, byte & 0x0f);
    if (tag < 0xc0)
        return sized_token(input, TOKEN_TEXT, 0, byte & 0x1f);
    if (tag >= 0xe0)
        return (Token){TOKEN_SIGNED, byte - 0x100, {NULL, 0}};
    switch (tag) {
    case 0xc0:
        return (Token){TOKEN_NIL, 0, {NULL, 0}};
    case 0xc2: case 0xc3:
        return (Token){TOKEN_BOOL, byte & 1, {NULL, 0}};
    case 0xc4: case 0xc5: case 0xc6:
        return sized_token(input, TOKEN_BINARY, 1 << (tag - 0xc4), 0);
    case 0xc7: case 0xc8: case 0xc9:
        return sized_token(input, TOKEN_EXTENSION, 1 << (tag - 0xc7), 0);
    case 0xca:
        return scalar_token(input, TOKEN_FLOAT32, 4);
    case 0xcb:
        return scalar_token(input, TOKEN_FLOAT64, 8);
    case 0xcc: case 0xcd: case 0xce: case 0xcf:
        return scalar_token(input, TOKEN_UNSIGNED, 1 << (tag - 0xcc));
    case 0xd0: case 0xd1: case 0xd2: case 0xd3:
        return scalar_token(input, TOKEN_SIGNED, 1 << (tag - 0xd0));
    case 0xd4: case 0xd5: case 0xd6: case 0xd7: case 0xd8:
        return sized_token(input, TOKEN_EXTENSION, 0, (uint64_t)1 << (tag - 0xd4));
    case 0xd9: case 0xda: case 0xdb:
        return sized_token(input, TOKEN_TEXT, 1 << (tag - 0xd9), 0);
    case 0xdc: case 0xdd:
        return sized_token(input, TOKEN_ARRAY, 2 << (tag - 0xdc), 0);
    case 0xde: case 0xdf:
        return sized_token(input, TOKEN_MAP, 2 << (tag - 0xde), 0);
    default:
        return MALFORMED;
    }
}

#endif
