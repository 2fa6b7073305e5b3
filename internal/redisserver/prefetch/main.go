// Prefetch installs the programs that the tests use, says which cannot be had,
// and prints the value for HASHFOLD_TEST_SERVERS. Only redis-server is required,
// unless CI=true.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/hashfold/hashfold/internal/redisserver"
)

func main() {
	log.SetFlags(0)
	ctx := context.Background()
	path, err := redisserver.Find(ctx, redisserver.Default)
	if err != nil {
		log.Fatal(err)
	}
	usable := func(_ string, err error) bool {
		if err != nil && os.Getenv("CI") == "true" {
			log.Fatal(err)
		} else if err != nil {
			log.Print("NOT TESTED: ", err)
		}
		return err == nil
	}
	for _, tool := range []string{"redis-cli", "redis-benchmark", "nutcracker"} {
		usable(redisserver.Tool(ctx, tool))
	}
	var versions []string
	for _, v := range redisserver.Pinned() {
		if usable(redisserver.Find(ctx, v)) {
			versions = append(versions, string(v))
		}
	}
	log.Print("Testing against ", strings.Join(append([]string{path}, versions...), ", "))
	fmt.Println(strings.Join(versions, ","))
}
