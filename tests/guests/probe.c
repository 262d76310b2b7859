// Takes pairs of an operation and a path, and prints a line for each. It builds for Linux and WASI.
// `r` prints the file's first line. Any other word is appended to the file, on a line of its own.
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
  for (int at = 1; at + 1 < argc; at += 2) {
    int reading = !strcmp(argv[at], "r");
    char line[64] = "";
    FILE *file = fopen(argv[at + 1], reading ? "r" : "a");
    if (file) {
      if (!reading) fprintf(file, "\n%s", argv[at]);
      else if (!fgets(line, sizeof line, file)) line[0] = 0;
      fclose(file);
    }
    printf("%.*s\n", (int)strcspn(line, "\n"), line);
  }
}
