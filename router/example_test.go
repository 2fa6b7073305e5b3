package router_test

import (
	"fmt"
	"log"

	"github.com/hashfold/hashfold/router"
)

func Example() {
	spec := router.Spec{
		Scheme: router.Slots,
		Shards: []router.Shard{{Name: "a"}, {Name: "b"}, {Name: "c"}},
	}
	r, err := router.New(spec)
	if err != nil {
		log.Fatal(err)
	}
	for _, key := range []string{"foo", "bar", "{foo}:count"} {
		fmt.Println(key, router.Slot([]byte(key)), spec.Shards[r.Locate([]byte(key))].Name)
	}
	// Output:
	// foo 12182 c
	// bar 5061 a
	// {foo}:count 12182 c
}

func ExampleSpec_Add() {
	spec := router.Spec{Scheme: router.Slots, Shards: []router.Shard{{Name: "a"}, {Name: "b"}}}
	spec, err := spec.Add(router.Shard{Name: "c", Weight: 2})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(spec.Slots)
	// Output: [{0 4095 a} {4096 8191 c} {8192 12287 b} {12288 16383 c}]
}
