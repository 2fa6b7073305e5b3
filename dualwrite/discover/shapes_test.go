package discover

import (
	"fmt"
	"slices"
	"testing"
)

func TestInfer(t *testing.T) {
	var names []string
	for i := range 300 {
		word := string([]byte{'a' + byte(i%26), 'a' + byte(i/26), 'x'})
		for _, field := range []string{"username", "password", "auth"} {
			names = append(names, fmt.Sprintf("uid:%d:%s", i, field), fmt.Sprintf("user:id:%d:%s", i, field))
		}
		names = append(names,
			"member:"+word+":name", "member:"+word+":mail",
			fmt.Sprintf("session:%032x", i*7919),
			fmt.Sprintf("v2:org:%d:cart:%08x-a:total", i%40, i),
			fmt.Sprintf("tagged:{%d}:name", i),
			fmt.Sprintf("plain%d", i), fmt.Sprintf("gap::%d", i))
	}
	names = append(names, "global:nextUserId", "a:b:c:d:e:f:g")

	var got []string
	for _, s := range infer(names) {
		got = append(got, fmt.Sprint(s.template, " ", s.keys, " ", s.flat))
	}
	want := []string{
		"uid:<id:int>:<field> 900 false",
		"user:id:<id:int>:<field> 900 false",
		"member:<id>:<field> 600 false",
		"session:<field> 300 true",
		"tagged:<id>:<field> 300 false",
		"v2:org:<id:int>:cart:<id2>:<field> 300 false",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestInferKeepsUnprintableBytesOutOfTemplates(t *testing.T) {
	var names []string
	for i := range 300 {
		names = append(names, fmt.Sprintf("\x1b[2J:%d:name", i), fmt.Sprintf("<b>:%d:name", i))
	}
	got := infer(names)
	if len(got) != 1 || got[0].template != "<id>:<id2:int>:<field>" {
		t.Errorf("got %+v", got)
	}
}
