CFLAGS = -O2 -Wall

interpreter: main.o machine.o value.o
	$(CC) $(CFLAGS) $^ -o $@

main.o machine.o value.o: machine.h
