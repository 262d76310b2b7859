// A WASI guest that does one small thing, named by its first argument.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void copy(FILE *from) {
  for (int c; (c = fgetc(from)) != EOF;) putchar(c);
}

int main(int argc, char **argv) {
  if (argc < 3) return 2;
  if (!strcmp(argv[1], "echo")) {
    printf("%s %s ", argv[2], getenv("GREETING"));
    copy(stdin);
    return 3;
  }
  if (!strcmp(argv[1], "allocate")) {
    size_t size = (size_t)atoi(argv[2]) << 20;
    char *volatile block = malloc(size);
    if (!block) return 1;
    memset(block, 1, size);
    return 0;
  }
  int writing = !strcmp(argv[1], "put");
  FILE *file = fopen(argv[2], writing ? "w" : "r");
  if (!file) {
    perror(argv[2]);
    return 1;
  }
  if (writing) fputs("written", file);
  else copy(file);
  return fclose(file) != 0;
}
