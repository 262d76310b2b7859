// Go's reading of each request, cleaned as its ServeMux and FileServer clean it.
package main

import (
	"encoding/json"
	"net/http"
	"os"
	"path"
)

func main() {
	log, err := os.OpenFile(os.Args[2], os.O_APPEND|os.O_WRONLY, 0)
	if err != nil {
		panic(err)
	}
	panic(http.ListenAndServe("127.0.0.1:"+os.Args[1], http.HandlerFunc(
		func(_ http.ResponseWriter, r *http.Request) {
			method := r.FormValue("_method")
			if method == "" {
				method = r.Method
			}
			json.NewEncoder(log).Encode([]string{method, path.Clean(r.URL.Path), r.RequestURI})
		})))
}
